"""Images as a camera would give them: upright arrays of their own size and type."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from PIL import Image

from oneclass.errors import UnreadableImage
from oneclass.images import decoding
from oneclass.images.formats import Deep, Opened, upright
from oneclass.images.levels import Levels
from oneclass.images.sources import Source


def frame(source: Source, dtype: np.dtype, levels: Levels) -> np.ndarray:
    """Decode one image as (height, width, 1 or 3) values of this type."""
    if dtype == np.uint8:
        return np.atleast_3d(np.asarray(decoding.picture(source, levels)))

    def values(opened: Opened) -> np.ndarray:
        if not isinstance(opened, Deep) or not np.can_cast(opened.values.dtype, dtype, "same_kind"):
            raise ValueError(f"its pixels are {_type_of(opened)}; give {dtype}, as in training")
        height, width = opened.values.shape[:2]
        places = Image.fromarray(np.arange(height * width, dtype=np.int32).reshape(height, width))
        turned = np.asarray(upright(places, opened.orientation))
        return opened.values.reshape(height * width, -1)[turned].astype(dtype)

    return decoding.read(source, values)


def first_type(sources: Iterable[Source]) -> str | None:
    """Name the type of the pixels in the first readable image."""
    for source in sources:
        with suppress(UnreadableImage):
            return decoding.read(source, _type_of)
    return None


def camera_type(recorded: str | None, levels: Levels) -> np.dtype:
    """Give the training images' type. If it was not recorded, infer it from their levels."""
    if recorded:
        return np.dtype(recorded)
    if levels.integer:
        black, white = levels.integer
        narrow = np.uint16 if black >= 0 else np.int16
        return np.dtype(narrow if white <= 65535 else np.int32)
    return np.dtype(np.float32 if levels.real else np.uint8)


def _type_of(opened: Opened) -> str:
    return opened.values.dtype.name if isinstance(opened, Deep) else "uint8"
