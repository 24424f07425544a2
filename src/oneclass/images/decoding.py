"""Sources to pixels: the only place that decodes."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageDraw, ImageFile, ImageFont, ImageOps

from oneclass.errors import UnreadableImage, first_line
from oneclass.images.levels import Levels
from oneclass.images.sources import ArrayImage, BrokenImage, FileImage, Glyph, PillowImage, Source

Size = tuple[int, int]  # width, height
MAX_PIXELS = 120_000_000
GLYPH_SIZE = 96
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF")
_ORIENTATION = 0x0112  # the EXIF tag
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_FONT_LOCK = threading.Lock()  # a FreeType face is not safe to share between threads


class Deep(NamedTuple):
    """A picture of more than 8 bits."""

    values: np.ndarray
    orientation: int
    opacity: Image.Image | None = None

    def at_eight_bits(self, levels: Levels) -> Image.Image:
        image = Image.fromarray(levels.to_bytes(self.values))
        if self.opacity:
            image.putalpha(self.opacity)
        return image.transpose(_TURNS[self.orientation]) if self.orientation in _TURNS else image


Opened = Image.Image | Deep  # the former perhaps not decoded yet


class Decoded(NamedTuple):
    pixels: np.ndarray  # (height, width, channels) bytes
    size: Size  # of the upright original


class Survey(NamedTuple):
    levels: Levels
    channels: int
    sizes: list[Size]  # of the readable images, upright


def picture(source: Source, levels: Levels, at_least: int | None = None) -> Image.Image:
    """Decode the upright, opaque, 8-bit picture. A JPEG may come reduced to `at_least` pixels."""
    return _picture(source, levels, (at_least, at_least) if at_least else None)[0]


def _picture(source: Source, levels: Levels, at_least: Size | None) -> tuple[Image.Image, Size]:
    box = source.box if isinstance(source, FileImage) else None
    with _opened(source) as opened:
        reduced_from = None
        if isinstance(opened, Image.Image):
            if at_least and isinstance(source, FileImage) and not box:
                size = _upright_size(opened)
                reduced_from = size if opened.draft(None, at_least) else None
            image = ImageOps.exif_transpose(opened)
        else:
            image = opened.at_eight_bits(levels)
        if box:
            image = image.crop(_within(box, image.size))
        if image.has_transparency_data:
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        image = image if image.mode in ("L", "RGB") else image.convert("RGB")
        return image, reduced_from or image.size


def _within(box: tuple[int, int, int, int], size: Size) -> tuple[int, int, int, int]:
    left, top = max(box[0], 0), max(box[1], 0)
    right, bottom = min(box[2], size[0]), min(box[3], size[1])
    if right <= left or bottom <= top:
        raise ValueError(f"its box {box} lies outside the image; correct the annotation")
    return left, top, right, bottom


def _upright_size(opened: Opened) -> Size:
    if isinstance(opened, Deep):
        (height, width), orientation = opened.values.shape[:2], opened.orientation
    else:
        # Pillow turns a TIFF itself. A PNG's own `getexif` would decode the whole file.
        exif = {} if opened.format == "TIFF" else Image.Image.getexif(opened)
        (width, height), orientation = opened.size, exif.get(_ORIENTATION, 1)
    return (height, width) if orientation in (5, 6, 7, 8) else (width, height)


def pixels(
    source: Source,
    levels: Levels,
    size: tuple[int, int],
    channels: int,
    interpolation: str,
    reduced_jpeg: bool = False,
    *,
    pad: bool = False,
) -> Decoded:
    """Decode the whole picture, never cropped, and resize it to `size` (height, width).

    `reduced_jpeg` lets a large JPEG be decoded at a fraction of its size: quicker, but the file
    then gives other bytes than its pixels do. `pad` keeps the aspect ratio, and fills the rest at
    the right and bottom with the picture's mean colour.
    """
    height, width = size
    array = np.atleast_3d(source.array) if isinstance(source, ArrayImage) else None
    if array is not None and array.dtype == np.uint8 and array.shape == (*size, channels):
        return Decoded(array, (width, height))  # as all of MNIST is
    image, original = _picture(source, levels, (2 * width, 2 * height) if reduced_jpeg else None)
    filled = fitted_into(original, (width, height)) if pad else (width, height)
    resampling = Image.Resampling[interpolation.upper()]
    image = image.resize(filled, resampling, reducing_gap=None if reduced_jpeg else 3)
    array = np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))
    if filled != (width, height):
        canvas = np.full((*size, channels), array.mean((0, 1)).round(), np.uint8)
        canvas[: filled[1], : filled[0]] = array
        array = canvas
    return Decoded(array, original)


def fitted_into(original: Size, frame: Size) -> Size:
    """Return the largest size of the original's aspect ratio that fits into the frame."""
    scale = min(frame[0] / original[0], frame[1] / original[1])
    return max(round(original[0] * scale), 1), max(round(original[1] * scale), 1)


def survey(sources: Sequence[Source]) -> Survey:
    """Find the levels and the number of channels that suit these images, and their sizes."""
    channels = 1
    sizes: dict[object, Size] = {}

    def deep_arrays(kinds: dict[object, Source]) -> Iterator[np.ndarray]:
        nonlocal channels
        for kind, source in kinds.items():
            # Unreadable images are reported when their features are computed.
            with suppress(UnreadableImage), _opened(source) as opened:
                size = _upright_size(opened)
                if isinstance(source, FileImage) and source.box:
                    left, top, right, bottom = _within(source.box, size)
                    size = right - left, bottom - top
                sizes[kind] = size
                if isinstance(opened, Image.Image):
                    grey = opened.mode in ("1", "L", "LA")
                else:
                    grey = opened.values.ndim == 2
                    yield opened.values
                channels = channels if grey else 3

    # Files can differ one from the next. A dataset's arrays or glyphs are all of one kind.
    kinds = [_kind(source) for source in sources]
    levels = Levels.of(deep_arrays(dict(zip(kinds, sources, strict=True))))
    return Survey(levels, channels, [sizes[kind] for kind in kinds if kind in sizes])


def _kind(source: Source) -> object:
    if isinstance(source, ArrayImage) and source.array.dtype == np.uint8:
        return source.array.shape
    return Glyph if isinstance(source, Glyph) else source


@contextmanager
def _opened(source: Source) -> Iterator[Opened]:
    try:
        match source:
            case FileImage():
                with _open_file(source.path) as opened:
                    yield opened
            case ArrayImage():
                yield _from_array(source.array)
            case PillowImage():
                yield _from_pillow(source.image)
            case Glyph():
                yield _draw(source)
            case BrokenImage():
                raise ValueError(source.reason)
    except Image.UnidentifiedImageError:
        reason = "not an image in a supported format; save it as PNG, JPEG or TIFF"
        raise UnreadableImage(source.name, reason) from None
    except Image.DecompressionBombError:
        raise UnreadableImage(source.name, _TOO_LARGE) from None
    except Exception as error:  # decoders raise many kinds on damaged files
        raise UnreadableImage(source.name, first_line(error)) from error


_TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels; shrink it or cut it into tiles"


def _check_extent(width: int, height: int, pages: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    if pages > 1:
        raise ValueError("a stack of pages or frames; save each as a file of its own")


@contextmanager
def _open_file(path: str) -> Iterator[Opened]:
    """Pillow cuts colour of more than 8 bits down to 8, so those files go to other decoders."""
    if not os.path.isfile(path):
        raise ValueError("no such file, or no permission to read it; check the path")
    with open(path, "rb") as file:
        head = file.read(26)
        if not head:
            raise ValueError("the file is empty")
        if head[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+") and (deep := _deep_tiff(path)):
            yield deep
            return
        with Image.open(file, formats=_FORMATS) as image:
            # Further frames of a TIFF or of a phone's JPEG (MPO) are previews.
            stack = image.format not in ("TIFF", "MPO") and getattr(image, "is_animated", False)
            _check_extent(*image.size, pages=2 if stack else 1)
            if image.format == "PNG" and head[24] == 16 and image.mode in ("RGB", "RGBA", "LA"):
                array = imagecodecs.png_decode(Path(path).read_bytes())
                yield _from_array(array, image.getexif().get(_ORIENTATION, 1))
            elif head[:2] == b"P6" and (deep := _deep_ppm(image, file)):
                yield deep
            else:
                yield _from_pillow(image)


def _deep_tiff(path: str) -> Opened | None:
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        pages = sum(not other.aspage().is_reduced for other in tiff.pages[:8])
        _check_extent(page.imagewidth, page.imagelength, max(pages, page.imagedepth))
        if page.dtype is None or page.dtype.itemsize == 1:
            return None
        kinds = tifffile.PHOTOMETRIC
        if (
            page.photometric not in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB)
            or page.samplesperpixel > 4
        ):
            raise ValueError("more than 8 bits deep and neither grey nor RGB; save it as one")
        array = np.moveaxis(page.asarray(), 0, 2) if page.axes == "SYX" else page.asarray()
        if page.photometric == kinds.MINISWHITE:
            array = (1 if array.dtype.kind == "f" else 2**page.bitspersample - 1) - array
        return _from_array(array, int(page.tags.valueof(_ORIENTATION, 1)))


def _deep_ppm(image: ImageFile.ImageFile, file: BinaryIO) -> Opened | None:
    _, _, start, arguments = image.tile[0]
    if not isinstance(arguments, tuple) or (white := arguments[-1]) <= 255:
        return None
    file.seek(start)
    values = np.frombuffer(file.read(6 * image.width * image.height), ">u2")
    stretched = (values * (65535 / white)).round().astype(np.uint16)
    return _from_array(stretched.reshape(image.height, image.width, 3))


def _from_pillow(image: Image.Image) -> Opened:
    if image.mode == "F" or image.mode.startswith("I"):
        return _from_array(np.asarray(image), image.getexif().get(_ORIENTATION, 1))
    return image


def _from_array(array: np.ndarray, orientation: int = 1) -> Opened:
    _check_extent(array.shape[1], array.shape[0], pages=1)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype.kind == "b" or array.dtype == np.uint8:
        return Image.fromarray(array)
    if not np.isfinite(array).all():
        raise ValueError("some pixels are NaN or infinite; repair or replace the image")
    if array.ndim == 3 and array.shape[2] in (2, 4):
        # Alpha has a scale of its own, which says nothing about the levels of the colours.
        colours, alpha = array[..., :-1], array[..., -1]
        opaque = max(float(alpha.max()), 1)
        opacity = Image.fromarray((alpha * (255 / opaque)).round().clip(0, 255).astype(np.uint8))
        return Deep(colours[..., 0] if array.shape[2] == 2 else colours, orientation, opacity)
    return Deep(array, orientation)


@lru_cache(maxsize=8)
def _font(path: str, digest: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, GLYPH_SIZE * 3 // 4, layout_engine=ImageFont.Layout.BASIC)


def _draw(glyph: Glyph) -> Image.Image:
    image = Image.new("L", (GLYPH_SIZE, GLYPH_SIZE), "white")
    with _FONT_LOCK:
        font = _font(glyph.font.path, glyph.font.digest)
        left, top, right, bottom = font.getbbox(glyph.character)
        corner = (GLYPH_SIZE - left - right) / 2, (GLYPH_SIZE - top - bottom) / 2
        ImageDraw.Draw(image).text(corner, glyph.character, fill="black", font=font)
    return image
