"""Read a mask, however it was painted and saved."""

import numpy as np
from PIL import Image

from oneclass.images import decoding
from oneclass.images.formats import Deep, Opened, upright
from oneclass.images.sources import Source


def read_mask(source: Source) -> np.ndarray:
    """Return True for each pixel that the mask marks, at its own size and upright."""
    return decoding.read(source, _marked)


def _marked(opened: Opened) -> np.ndarray:
    if isinstance(opened, Deep):
        values, lossy = opened.values, False
        opacity = np.asarray(opened.opacity) if opened.opacity else None
    else:
        image, lossy = decoding.loaded_upright(opened), opened.format in ("JPEG", "MPO")
        rgba = image.convert("RGBA") if image.has_transparency_data else None
        values = np.asarray(image if image.mode == "L" else (rgba or image).convert("RGB"))
        opacity = np.asarray(rgba.getchannel("A")) if rgba else None
    marked = _painted(values.max(2) if values.ndim == 3 else values, lossy)
    if opacity is not None:
        visible = _painted(opacity, lossy=True)
        # On a transparent layer any paint counts, even black. Among other colours, black is paper.
        layer = not visible.all() and not (marked & visible).any()
        marked = visible if layer else marked & visible
    if isinstance(opened, Deep):
        return np.asarray(upright(Image.fromarray(marked), opened.orientation))
    return marked


def _painted(values: np.ndarray, lossy: bool) -> np.ndarray:
    """Every label but 0 is a defect. Soft edges and JPEG noise are cut at half the peak."""
    peak = values.max()
    _, areas = np.unique(values[values > 0], return_counts=True)
    # Labels are few, and each covers an area. A soft edge has many shades, or some on one pixel.
    blended = len(areas) > 16 or (len(areas) > 2 and areas.min() == 1)
    soft = blended and (peak > 127 or values.dtype.kind == "f")
    return values > (peak / 2 if lossy or soft else 0)
