"""Opening image files and arrays, with their values as they are stored.

Pillow reads what it can. It cuts colour of more than 8 bits down to 8, so those files go to
tifffile and imagecodecs. Whatever can't be read rightly raises a ValueError that gives the remedy.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageFile
from PIL.PngImagePlugin import PngImageFile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from oneclass.images.levels import Span
from oneclass.images.sources import RAW_SUFFIXES

MAX_PIXELS = 120_000_000
ORIENTATION = 0x0112  # the EXIF tag
_RAW = "camera raw; develop it and save it as PNG or TIFF"
_STACK = "a stack of pages or frames; save each as a file of its own"
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF")
_TIFF_HEADS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Chunks that may hold a turn: EXIF, as it is or as text, and XMP that names one or is compressed.
_PNG_TAGS = re.compile(rb"eXIf|Raw profile type exif|tiff:Orientation|zTXtXML:|\.xmp\x00\x01")
_BEYOND_PILLOW = {COMPRESSION[name] for name in ("WEBP", "JPEG2000", "JPEGXL", "PNG", "LERC")}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Deep(NamedTuple):
    """A picture of more than 8 bits."""

    values: np.ndarray
    orientation: int
    opacity: Image.Image | None = None
    declared: Span | None = None  # black and white, where the file states its bit depth


Opened = Image.Image | Deep  # the former perhaps not decoded yet
Admit = Callable[[int, int], None]  # is told the width and height before any pixel is decoded


def too_large(limit: int) -> str:
    """Word the refusal of an image that has over `limit` pixels."""
    return f"over the limit of {limit // 10**6} megapixels; shrink it or cut it into tiles"


def upright(image: Image.Image, orientation: int) -> Image.Image:
    """Apply an EXIF turn. Pillow's own function rewrites the tags, and fails on odd ones."""
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


@contextmanager
def open_file(path: str, admit: Admit) -> Iterator[Opened]:
    if os.path.islink(path) and not os.path.exists(path):
        raise ValueError("a link that leads nowhere; repair or remove it")
    if not os.path.isfile(path):
        raise ValueError("no such file, or no permission to read it; check the path")
    if path.lower().endswith(RAW_SUFFIXES):
        raise ValueError(_RAW)
    with open(path, "rb") as file, open_content(file, admit) as opened:
        yield opened


@contextmanager
def open_content(file: BinaryIO, admit: Admit) -> Iterator[Opened]:
    """Open an image file by its content, which may lie on disk or in memory."""
    head = file.read(26)
    if not head:
        raise ValueError("the file is empty")
    if head[:4] in _TIFF_HEADS and (opened := _tiff(file, head, admit)):
        yield opened
        return
    with Image.open(file, formats=_FORMATS) as image:
        # Further frames of a TIFF or of a phone's JPEG (MPO) are previews.
        if image.format not in ("TIFF", "MPO") and getattr(image, "is_animated", False):
            raise ValueError(_STACK)
        admit(*image.size)
        deep = None
        if image.format == "PNG":
            deep = _png(image, file, bits=head[24])
        elif image.format == "JPEG2000" and image.mode in ("LA", "RGB", "RGBA"):
            file.seek(0)
            deep = _deep_jpeg2000(file.read())
        elif head[:2] == b"P6":
            deep = _deep_ppm(image, file)
        yield deep or from_pillow(image)


def _png(image: Image.Image, file: BinaryIO, bits: int) -> Opened | None:
    if bits == 16 and image.mode in ("RGB", "RGBA", "LA"):
        orientation = image.getexif().get(ORIENTATION, 1)
        file.seek(0)
        return from_array(imagecodecs.png_decode(file.read()), orientation)
    file.seek(max(file.seek(0, os.SEEK_END) - 2**16, 0))
    if _PNG_TAGS.search(file.read()):
        image.load()  # ImageMagick puts the turn after the pixels, where only loading finds it
    return None


def colour_png(image: Image.Image) -> Image.Image | None:
    """Decode an opaque 8-bit RGB PNG upright, in half of Pillow's time. Leave any other image."""
    if not (isinstance(image, PngImageFile) and image.fp and image.tile):  # loading clears these
        return None
    if image.mode != "RGB" or image.has_transparency_data:
        return None
    image.fp.seek(0)
    try:
        decoded = Image.fromarray(imagecodecs.spng_decode(image.fp.read()))  # libpng logs warnings
    except imagecodecs.SpngError:
        raise ValueError("the file is truncated or damaged; copy or save it again") from None
    return upright(decoded, Image.Image.getexif(image).get(ORIENTATION, 1))


def _tiff(file: BinaryIO, head: bytes, admit: Admit) -> Opened | None:
    """Decode the full-size page, or return None where Pillow reads it rightly."""
    with tifffile.TiffFile(file, offset=0) as tiff:
        pages = [page.aspage() for page in tiff.pages[:8]]
        nested = [inner.aspage() for page in pages if page.pages for inner in page.pages[:8]]
        mosaics = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
        if head[8:11] == b"CR\2" or any(
            page.is_dng or page.photometric in mosaics for page in pages + nested
        ):
            raise ValueError(_RAW)
        page = max(pages + nested, key=lambda page: page.imagewidth * page.imagelength)
        if sum(not other.is_reduced for other in pages) > 1 or page.imagedepth > 1:
            raise ValueError(_STACK)
        if page.samplesperpixel > 4:
            raise ValueError(f"it has {page.samplesperpixel} channels; save it as grey or RGB")
        bands = page.photometric == PHOTOMETRIC.MINISBLACK and page.samplesperpixel > 1
        shallow = page.dtype is None or page.dtype in (np.uint8, np.bool_)
        if shallow and page is pages[0] and not bands and page.compression not in _BEYOND_PILLOW:
            return None
        admit(page.imagewidth, page.imagelength)
        turn = page.tags.valueof(ORIENTATION) or pages[0].tags.valueof(ORIENTATION, 1)
        return _tiff_page(page, int(turn))


def _tiff_page(page: tifffile.TiffPage, orientation: int) -> Opened:
    array = np.moveaxis(page.asarray(), 0, 2) if page.axes == "SYX" else page.asarray()
    kind, channels, bits = page.photometric, page.samplesperpixel, page.bitspersample
    if kind == PHOTOMETRIC.SEPARATED and channels == 4 and array.dtype.kind == "u" and bits >= 8:
        inks = (array >> (bits - 8)).astype(np.uint8).tobytes()
        return upright(Image.frombytes("CMYK", array.shape[1::-1], inks), orientation)
    jpeg = kind == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG  # decodes to RGB
    grey = kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    if not (grey or jpeg or kind == PHOTOMETRIC.RGB) or bits < 8:
        raise ValueError("this kind of TIFF is not supported; save it as grey or RGB")

    extra = page.extrasamples[-1] if page.extrasamples else None
    if channels in (2, 4) and extra == EXTRASAMPLE.UNSPECIFIED:
        if grey and np.ptp(array[..., -1]):
            raise ValueError(f"it has {channels} channels; save it as grey or RGB")
        array = array[..., :-1]  # not alpha, and no part of the picture
    elif channels in (2, 4) and extra == EXTRASAMPLE.ASSOCALPHA:
        opaque = _opaque(array)
        for row in array:  # the colours were multiplied by their opacity
            colours = row[:, :-1] / np.where(row[:, -1:] > 0, row[:, -1:] / opaque, 1)
            real = array.dtype.kind == "f"
            row[:, :-1] = colours if real else colours.round().clip(max=opaque)
    if kind == PHOTOMETRIC.MINISWHITE:
        shades = array if array.ndim == 2 else array[..., 0]
        np.subtract(1 if array.dtype.kind == "f" else 2**bits - 1, shades, out=shades)
    declared = (0, 2**bits - 1) if array.dtype.kind == "u" and bits < 16 else None
    return from_array(array, orientation, declared)


def _deep_jpeg2000(data: bytes) -> Opened | None:
    start = data.index(b"\xff\x4f\xff\x51")  # the codestream, which opens with its sizes
    bits = (data[start + 42] & 0x7F) + 1
    if bits <= 8:
        return None
    # Without levels, keep the top 8 bits and round halves up, as other viewers do.
    declared = -0.25, 255 * 2 ** (bits - 8) - 0.25
    return from_array(imagecodecs.jpeg2k_decode(data), declared=declared)


def _deep_ppm(image: ImageFile.ImageFile, file: BinaryIO) -> Opened | None:
    _, _, start, arguments = image.tile[0]
    if not isinstance(arguments, tuple) or (white := arguments[-1]) <= 255:
        return None
    file.seek(start)
    values = np.frombuffer(file.read(6 * image.width * image.height), ">u2")
    stretched = (np.arange(2**16) * (65535 / white)).round().clip(max=65535).astype(np.uint16)
    rows = values.reshape(image.height, image.width, 3)
    array = np.empty(rows.shape, np.uint16)
    for index, row in enumerate(rows):
        array[index] = stretched[row]
    return from_array(array)


def from_pillow(image: Image.Image) -> Opened:
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    array = np.asarray(image)
    deep = from_array(array, image.getexif().get(ORIENTATION, 1))
    if isinstance(deep, Deep) and (key := image.info.get("transparency")) is not None:
        return deep._replace(opacity=Image.fromarray(array != key).convert("L"))
    return deep


def from_array(array: np.ndarray, orientation: int = 1, declared: Span | None = None) -> Opened:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype.kind == "b" or array.dtype == np.uint8:
        return upright(Image.fromarray(array), orientation)
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        raise ValueError("some pixels are NaN or infinite; repair or replace the image")
    if array.ndim == 2 or array.shape[2] == 3:
        return Deep(array, orientation, None, declared)
    opacity = np.multiply(array[..., -1], 255 / _opaque(array), dtype=np.float32)
    opacity = opacity.round(out=opacity).clip(0, 255, out=opacity).astype(np.uint8)
    colours = array[..., 0] if array.shape[2] == 2 else array[..., :3]
    return Deep(colours, orientation, Image.fromarray(opacity), declared)


def _opaque(array: np.ndarray) -> float:
    """Return the value of the last channel that means fully opaque.

    It is that of the type, unless alpha peaks at the white of fewer bits.
    """
    peak = float(array[..., -1].max())
    if array.dtype.kind == "f":
        return 1 if peak <= 1 else max(peak, 255 if peak > 2 else 1)
    if array.dtype == np.uint8 or (array.dtype == np.int64 and array.max() <= 255):
        return 255
    # A quarter of 16 bits is also the white of 14, which no colour would then exceed.
    fewer_bits = peak in (1, 255, 1023, 4095) or peak == array.max() == 16383
    return peak if fewer_bits else max(peak, 65535)
