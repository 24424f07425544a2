"""Where an image comes from. A source is cheap to hold: nothing is read until it is asked for."""

import hashlib
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from oneclass.errors import OneClassError
from oneclass.images import video
from oneclass.runtime import files, progress

# Formats that can't be decoded are listed too, so that they are reported and not passed over.
RAW_SUFFIXES = (
    *(".raw", ".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf"),
    *(".orf", ".rw2", ".rwl", ".pef", ".srw", ".x3f", ".3fr", ".iiq"),
)
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".tif", ".tiff", ".btf", ".bmp"),
    *(".gif", ".webp", ".avif", ".pgm", ".ppm", ".pbm", ".pnm", ".pfm"),
    *(".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".exr", ".dcm", ".tga", ".psd", ".fits", ".dib"),
    *RAW_SUFFIXES,
)
SUFFIXES = IMAGE_SUFFIXES + video.SUFFIXES
_CHANNELS = (1, 3, 4)


@dataclass(eq=False)
class Source:
    name: str

    @property
    def position(self) -> dict[str, float]:
        """Its `frame` and `time`, if it is part of a video."""
        return {}

    def hash_content(self) -> str:
        raise NotImplementedError

    @cached_property
    def digest(self) -> str:
        """Equal for equal content, whatever the name."""
        return self.hash_content()


@dataclass(eq=False)
class FileImage(Source):
    path: str
    box: tuple[int, int, int, int] | None = None  # left, top, right, bottom

    def hash_content(self) -> str:
        if not os.path.isfile(self.path):
            return "missing"  # decoding says so
        try:
            with open(self.path, "rb") as file:
                return f"{hashlib.file_digest(file, 'sha256').hexdigest()}{self.box or ''}"
        except OSError:
            return "unreadable"


@dataclass(eq=False)
class EncodedImage(Source):
    """An image file's content, in memory."""

    content: bytes = field(repr=False)
    max_pixels: int

    def hash_content(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


@dataclass(eq=False)
class VideoFrame(Source):
    frame: video.Frame = field(repr=False)

    @property
    def path(self) -> str:
        return self.frame.video.path

    @property
    def position(self) -> dict[str, float]:
        return {"frame": self.frame.index, "time": round(self.frame.time, 6)}

    def hash_content(self) -> str:
        return f"{self.frame.video.digest}#{self.frame.index}"


@dataclass(eq=False)
class ArrayImage(Source):
    array: np.ndarray  # (height, width) or (height, width, channels)

    def hash_content(self) -> str:
        layout = f"{self.array.shape}{self.array.dtype.str}".encode()
        return hashlib.sha256(layout + self.array.tobytes()).hexdigest()


@dataclass(eq=False)
class PillowImage(Source):
    image: Image.Image

    def hash_content(self) -> str:
        image = self.image
        pixels = image.tobytes()
        look = image.getpalette(), image.info.get("transparency"), image.getexif().get(0x0112)
        return hashlib.sha256(f"{image.size}{image.mode}{look}".encode() + pixels).hexdigest()


@dataclass(eq=False)
class BrokenImage(Source):
    reason: str

    def hash_content(self) -> str:
        return "unreadable"


@dataclass(eq=False)
class Glyph(Source):
    font: FileImage
    character: str

    def hash_content(self) -> str:
        return f"{self.font.digest}{self.character}"


def images_in(folder: Path, root: Path) -> list[Source]:
    """The images at any depth in `folder`, named by their path from `root`."""
    prefix = os.path.join(root, "")
    paths = files.walk(folder, IMAGE_SUFFIXES)
    return [FileImage(path.removeprefix(prefix), path) for path in paths]


@dataclass(frozen=True)
class _BGR:
    images: Any


def bgr(images: Any) -> Any:
    """Say that these arrays are in OpenCV's order, BGR or BGRA: `detector.score(bgr(frame))`.

    It takes whatever a detector takes, and reads nothing ahead. Files and PIL images stay as
    they are.
    """
    return _BGR(images)


def as_sources(images: Any, name: str = "image", *, grey: bool = False) -> Iterator[Source]:
    """Take a file, a video, a folder, a PIL image, an array or a tensor, or any iterable of them.

    `grey` says that grey images are expected: an array of (3, H, W) or (4, H, W) is then that many
    frames, and not one image with its channels first.
    """
    return filter(None, _walk(images, name, False, grey))


def as_bursts(images: Any, *, grey: bool = False) -> Iterator[Iterator[Source]]:
    """Give the sources in runs that can be read ahead without waiting for a stream's next item."""
    runs = itertools.groupby(_walk(images, "image", False, grey), bool)
    return (filter(None, run) for has_sources, run in runs if has_sources)


def _walk(images: Any, name: str, streamed: bool, grey: bool) -> Iterator[Source | None]:
    """Yield the sources, and None wherever the next one may not exist yet.

    A stream may reuse or close what it has given, so its images are copied.
    """
    if isinstance(images, Source):
        yield images
    elif isinstance(images, _BGR):
        yield from map(_as_rgb, _walk(images.images, name, streamed, grey))
    elif isinstance(images, str | os.PathLike):
        yield from _from_path(os.path.expanduser(images))
    elif isinstance(images, Image.Image):
        try:
            images.load()  # now: after a failed attempt, Pillow may hand out half an image
        except (OSError, ValueError) as error:
            yield BrokenImage(name, str(error))
        else:
            yield PillowImage(name, images.copy() if streamed else images)
    elif isinstance(images, torch.Tensor):
        images = images.detach().cpu()
        array = (images.float() if images.is_floating_point() else images).numpy()
        yield from _walk(array, name, streamed, grey)
    elif isinstance(images, np.ndarray) and images.dtype.kind in "buif":
        yield from _from_array(images.copy() if streamed else images, name, grey)
    elif isinstance(images, Iterable) and not isinstance(images, bytes | bytearray):
        streamed = streamed or not isinstance(images, Sequence)
        for index, item in enumerate(images):
            # After batches of grey frames, a last one of three or four is such a batch too.
            grey = grey or _is_stack(getattr(item, "shape", ()))
            yield from _walk(item, f"{name}[{index}]", streamed, grey)
            # A generator of sources is a command's listing of its folders.
            if not isinstance(images, Collection) and not isinstance(item, Source):
                yield None
    else:
        raise OneClassError(
            f"{name} is of type {type(images).__name__}. "
            "Pass paths, folders, PIL images, arrays or tensors."
        )


def _from_path(path: str) -> Iterator[Source]:
    for file in _files_in(path) if os.path.isdir(path) else [path]:
        if _is_video(file) and os.path.isfile(file):
            yield from _from_video(file)
        else:
            yield FileImage(file, file)


def _is_video(path: str) -> bool:
    return path.lower().endswith(video.SUFFIXES)


def _files_in(folder: str) -> Iterator[str]:
    """List a folder's images, or its videos if it has no images.

    One clip that a camera has left among the photographs would outnumber them.
    """
    videos, has_images = [], False
    for path in files.walk(folder, SUFFIXES):
        if _is_video(path):
            videos.append(path)
        else:
            has_images = True
            yield path
    if not (has_images or videos):
        raise OneClassError(f"There are no images in {folder}. Check the path.")
    if not has_images:
        yield from videos
    elif videos:
        progress.say(
            f"Leaving out {len(videos)} video(s) among the images, such as "
            f"{progress.printable(videos[0])}. Name a video to use it."
        )


def _from_video(path: str) -> Iterator[Source]:
    try:
        for frame in video.frames(path):
            yield VideoFrame(f"{path}#{frame.index}", frame)
    except ValueError as error:
        yield BrokenImage(path, str(error))


def _as_rgb(source: Source | None) -> Source | None:
    if not isinstance(source, ArrayImage) or source.array.shape[2:] not in ((3,), (4,)):
        return source
    array = source.array
    return ArrayImage(
        source.name, array[..., ::-1] if array.shape[2] == 3 else array[..., [2, 1, 0, 3]]
    )


def _is_stack(shape: tuple[int, ...]) -> bool:
    """Say whether an array of this shape can only be a stack of grey frames."""
    return len(shape) == 3 and shape[0] not in _CHANNELS and shape[2] not in _CHANNELS


def _from_array(array: np.ndarray, name: str, grey: bool = False) -> Iterator[Source]:
    """An axis of 1, 3 or 4 at either end of three is the channels. Otherwise it is a batch."""
    if array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS):
        yield ArrayImage(name, array)
    elif array.ndim == 3 and array.shape[0] in ((1,) if grey else _CHANNELS):
        yield ArrayImage(name, np.moveaxis(array, 0, 2))
    elif array.ndim == 3 or (array.ndim == 4 and {*_CHANNELS} & {array.shape[1], array.shape[3]}):
        for index, item in enumerate(array):
            yield from _from_array(item, f"{name}[{index}]")
    else:
        raise OneClassError(
            f"{name} has shape {array.shape}. Pass (H, W), (H, W, C) or (C, H, W) with 1, 3 or 4 "
            "channels, or a batch of those."
        )
