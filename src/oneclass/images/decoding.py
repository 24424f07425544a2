"""Sources to pixels: upright, opaque, 8 bits deep and of the size that is asked for."""

import io
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageStat

from oneclass.errors import UnreadableImage, first_line
from oneclass.images import formats
from oneclass.images.formats import MAX_PIXELS, ORIENTATION, Deep, Opened
from oneclass.images.levels import Extent, Levels
from oneclass.images.sources import (
    ArrayImage,
    BrokenImage,
    EncodedImage,
    FileImage,
    Glyph,
    PillowImage,
    Source,
    VideoFrame,
)
from oneclass.runtime import process

Size = tuple[int, int]  # width, height
GLYPH_SIZE = 96
REDUCING_GAP = 3  # large images are first averaged in blocks, to at least this many times the size
_FONT_LOCK = threading.Lock()  # a FreeType face is not safe to share between threads


class Decoded(NamedTuple):
    pixels: np.ndarray  # (height, width, channels) bytes
    size: Size  # of the upright original


class Survey(NamedTuple):
    levels: Levels
    channels: int
    sizes: list[Size]  # of the readable images, upright


def picture(source: Source, levels: Levels, at_least: int | None = None) -> Image.Image:
    """Decode the upright, opaque, 8-bit picture. A JPEG may come reduced to `at_least` pixels."""
    reduced = (at_least, at_least) if at_least else None
    image = read(source, lambda opened: _picture(opened, source, levels, reduced)[0])
    return image.copy() if isinstance(source, PillowImage) else image  # never the caller's own


def pixels(
    source: Source,
    levels: Levels,
    size: tuple[int, int],
    channels: int,
    interpolation: str,
    reduced_jpeg: bool = False,
    region: np.ndarray | None = None,
) -> Decoded:
    """Decode the whole picture, never cropped, and resize it to `size` (height, width).

    `reduced_jpeg` lets a large JPEG be decoded at a fraction of its size: quicker, but the file
    then gives other bytes than its pixels do. What lies outside a `region` is painted over.
    """
    height, width = size
    array = np.atleast_3d(source.array) if isinstance(source, ArrayImage) else None
    ready = array is not None and array.dtype == np.uint8 and array.shape == (*size, channels)
    if array is not None and ready and region is None:
        return Decoded(array, (width, height))  # as all of MNIST is

    def resize(opened: Opened) -> tuple[Image.Image, Size]:
        reduced = (2 * width, 2 * height) if reduced_jpeg else None
        image, original = _picture(opened, source, levels, reduced, region)
        image = image if region is None else _only_inside(image, region)
        resampling = Image.Resampling[interpolation.upper()]
        gap = None if reduced_jpeg else REDUCING_GAP
        return image.resize((width, height), resampling, reducing_gap=gap), original

    image, original = read(source, resize)
    array = np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))
    return Decoded(array, original)


def _stretched(region: np.ndarray, size: Size) -> Image.Image:
    return Image.fromarray(region).resize(size, Image.Resampling.NEAREST)


def _only_inside(image: Image.Image, region: np.ndarray) -> Image.Image:
    """Paint the outside in the inside's mean colour, before resizing could blend the two."""
    mask = _stretched(region, image.size)
    painted = Image.new(image.mode, image.size, tuple(map(round, ImageStat.Stat(image, mask).mean)))
    painted.paste(image, mask=mask)
    return painted


def _values_inside(deep: Deep, region: np.ndarray | None) -> np.ndarray:
    """Give the outside the inside's median, so that it can't set or exceed the levels."""
    if region is None:
        return deep.values
    # Turns by a quarter undo each other, and every other one undoes itself.
    undo = {6: 8, 8: 6}.get(deep.orientation, deep.orientation)
    inside = np.asarray(formats.upright(_stretched(region, _upright_size(deep)), undo))
    values = deep.values.copy()
    values[~inside] = np.median(values[inside], axis=0)
    return values


def survey(sources: Sequence[Source], region: np.ndarray | None = None) -> Survey:
    """Find the levels and the number of channels that suit these images, and their sizes.

    Of an 8-bit file only the header is read.
    """
    # Files can differ one from the next. A dataset's arrays or glyphs are all of one kind.
    kinds = [_kind(source) for source in sources]
    found: dict[object, _Outline] = {}
    for kind, source in dict(zip(kinds, sources, strict=True)).items():
        with suppress(UnreadableImage):  # reported when its features are computed
            found[kind] = read(source, partial(_outline, source, region))
    return Survey(
        Levels.of(outline.extent for outline in found.values() if outline.extent),
        1 if all(outline.grey for outline in found.values()) else 3,
        [found[kind].size for kind in kinds if kind in found],
    )


def typical(sizes: Sequence[Size]) -> Size:
    """Return a size of the median area and the median aspect ratio."""
    widths, heights = np.array(sizes, float).T
    area, aspect = (
        np.quantile(x, 0.5, method="lower") for x in (widths * heights, widths / heights)
    )
    return max(round((area * aspect) ** 0.5), 1), max(round((area / aspect) ** 0.5), 1)


class _Outline(NamedTuple):
    size: Size
    grey: bool
    extent: Extent | None  # of a deep image


def _outline(source: Source, region: np.ndarray | None, opened: Opened) -> _Outline:
    size = _upright_size(opened)
    if isinstance(source, FileImage) and source.box:
        left, top, right, bottom = _within(source.box, size)
        size = right - left, bottom - top
    if isinstance(opened, Deep):
        values = _values_inside(opened, region)
        return _Outline(size, values.ndim == 2, Extent.of(values))
    return _Outline(size, opened.mode in ("1", "L", "LA"), None)


def _kind(source: Source) -> object:
    if isinstance(source, ArrayImage) and source.array.dtype == np.uint8:
        return source.array.shape
    return Glyph if isinstance(source, Glyph) else source


def _picture(
    opened: Opened,
    source: Source,
    levels: Levels,
    at_least: Size | None,
    region: np.ndarray | None = None,
) -> tuple[Image.Image, Size]:
    """Return the picture, and the size that it has when it is not reduced."""
    box = source.box if isinstance(source, FileImage) else None
    reduced_from = None
    if isinstance(opened, Deep):
        image = Image.fromarray(levels.to_bytes(_values_inside(opened, region), opened.declared))
        if opened.opacity:
            image.putalpha(opened.opacity)
        image = formats.upright(image, opened.orientation)
    else:
        is_file = isinstance(source, FileImage | EncodedImage)
        if at_least and is_file and not box:
            size = _upright_size(opened)
            reduced_from = size if opened.draft(None, at_least) else None
        image = (is_file and formats.colour_png(opened)) or loaded_upright(opened)
    if box:
        image = image.crop(_within(box, image.size))
    if image.has_transparency_data:
        image = _on_white(image)
    image = image if image.mode in ("L", "RGB") else image.convert("RGB")
    return image, reduced_from or image.size


def loaded_upright(image: Image.Image) -> Image.Image:
    """Decode the image and apply its EXIF turn."""
    image.load()  # first, since that turns a TIFF and takes its tag away
    return formats.upright(image, image.getexif().get(ORIENTATION, 1))


def _on_white(image: Image.Image) -> Image.Image:
    """Lay the image on white paper, a strip at a time to spare memory."""
    flat, visible = Image.new("RGB", image.size), False
    for top in range(0, image.height, 256):
        strip = image.crop((0, top, image.width, min(top + 256, image.height))).convert("RGBA")
        visible = visible or strip.getbbox() is not None
        flat.paste(Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip), (0, top))
    if not visible:  # as blank pages, all such frames would be alike and pass
        raise ValueError("every pixel is transparent; save it without its alpha channel")
    return flat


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
        (width, height), orientation = opened.size, exif.get(ORIENTATION, 1)
    return (height, width) if orientation in (5, 6, 7, 8) else (width, height)


def read[T](source: Source, use: Callable[[Opened], T]) -> T:
    """Open the source and return what `use` makes of it, or raise UnreadableImage."""
    try:
        return _open_and(use, source)
    except Image.UnidentifiedImageError:
        reason = "not an image in a supported format; save it as PNG, JPEG or TIFF"
    except Image.DecompressionBombError:
        reason = formats.too_large(_most_pixels(source))
    except Exception as error:  # decoders raise many kinds on damaged files
        reason = first_line(error)
    # Raised out here, it has no cause whose traceback would keep the pixels alive.
    raise UnreadableImage(source.name, reason)


def _most_pixels(source: Source) -> int:
    return min(source.max_pixels, MAX_PIXELS) if isinstance(source, EncodedImage) else MAX_PIXELS


def _open_and[T](use: Callable[[Opened], T], source: Source) -> T:
    with ExitStack() as held:

        def admit(width: int, height: int) -> None:
            if width * height > (limit := _most_pixels(source)):
                raise ValueError(formats.too_large(limit))
            held.enter_context(_BUDGET.reserved(width * height))

        match source:
            case FileImage():
                return use(held.enter_context(formats.open_file(source.path, admit)))
            case EncodedImage():
                content = io.BytesIO(source.content)
                return use(held.enter_context(formats.open_content(content, admit)))
            case ArrayImage():
                admit(source.array.shape[1], source.array.shape[0])
                return use(formats.from_array(source.array))
            case VideoFrame():
                admit(*source.frame.size)
                return use(formats.from_array(source.frame.pixels()))
            case PillowImage():
                admit(*source.image.size)
                return use(formats.from_pillow(source.image))
            case Glyph():
                return use(_draw(source))
        raise ValueError(source.reason if isinstance(source, BrokenImage) else "not an image")


class _PixelBudget:
    """Makes threads wait their turn, so that many take no more memory than one huge image."""

    def __init__(self, pixels: int) -> None:
        self._free, self._changed = pixels, threading.Condition()

    @contextmanager
    def reserved(self, pixels: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._free >= pixels)
            self._free -= pixels
        try:
            yield
        finally:
            if pixels > MAX_PIXELS / 8:
                process.release_memory()  # each thread's allocator would keep its own gigabyte
            with self._changed:
                self._free += pixels
                self._changed.notify_all()


_BUDGET = _PixelBudget(MAX_PIXELS)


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
