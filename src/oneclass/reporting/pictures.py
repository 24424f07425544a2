"""Pictures for pages and files."""

import base64
import io
import math

import numpy as np
from PIL import Image, ImageFilter

from oneclass.detector import Verdict
from oneclass.detector.calibration import Calibration
from oneclass.detector.regions import Size

_YELLOW, _RED = (255, 230, 0), (230, 0, 0)
_YELLOW_OPACITY, _RED_OPACITY = 50, 45  # of 255, so that the defect shows through
_LONGEST_SIDE = 16_000  # what browsers and JPEG can hold


def data_uri(image: Image.Image, form: str) -> str:
    buffer = io.BytesIO()
    image.save(buffer, form, quality=85, icc_profile=None)
    return as_data_uri(buffer.getvalue(), form)


def as_data_uri(encoded: bytes, form: str) -> str:
    return f"data:image/{form.lower()};base64,{base64.b64encode(encoded).decode()}"


def from_data_uri(uri: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))


def shrunk(image: Image.Image, size: int) -> Image.Image:
    small = image.copy()
    small.info.clear()  # a camera's comments have no place in a page that gets passed around
    small.thumbnail((size, size))
    return small


def above(originals: np.ndarray, reconstructions: np.ndarray) -> str:
    """One row of images over the other. Both are (count, channels, size, size) in [0, 1]."""
    margins = (0, 0), (0, 0), (0, 0), (1, 1), (1, 1)
    both = np.pad(np.stack([originals, reconstructions]), margins, constant_values=1)
    _, count, channels, size, _ = both.shape
    sheet = both.transpose(0, 3, 1, 4, 2).reshape(2 * size, count * size, channels)
    return data_uri(Image.fromarray((sheet.squeeze() * 255).round().astype(np.uint8)), "PNG")


def within(size: Size, pixels: float) -> Size:
    """Shrink a size to a number of pixels. A limit on the side would leave nothing of a strip."""
    scale = min(math.sqrt(pixels / (size[0] * size[1])), _LONGEST_SIDE / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def tint(verdict: Verdict, calibration: Calibration) -> Image.Image:
    """Colour a heat map as a small RGBA layer: red in the regions, and elsewhere faint yellow.

    The yellow grows from a typical good image's peak to the pixel threshold.
    """
    heat_range, full = calibration.heat_range, calibration.pixel_threshold
    assert verdict.heatmap is not None and heat_range and full is not None
    clear, mask = min(heat_range[0], full), verdict.coarse_mask
    warmth = ((verdict.heatmap - clear) / max(full - clear, 1e-12)).clip(0, 1)
    opacity = Image.fromarray((_YELLOW_OPACITY * warmth).astype(np.uint8))
    if mask is not None:
        opacity = opacity.resize((mask.shape[1], mask.shape[0]), Image.Resampling.BILINEAR)
    layer = Image.new("RGB", opacity.size, _YELLOW)
    layer.putalpha(opacity)
    if mask is not None:
        layer.paste((*_RED, _RED_OPACITY), mask=Image.fromarray(mask))
    return layer


def overlay(image: Image.Image, verdict: Verdict, calibration: Calibration) -> Image.Image:
    """Tint a picture with its heat map, and draw a red line around each region."""
    layer = tint(verdict, calibration).resize(image.size, Image.Resampling.BILINEAR)
    drawn = image.convert("RGB")
    drawn.paste(layer, mask=layer)
    if verdict.coarse_mask is not None:
        inside = Image.fromarray(verdict.coarse_mask).convert("L")
        inside = inside.resize(image.size, Image.Resampling.BOX)
        width = max(round(math.sqrt(image.width * image.height) / 400), 1)
        near = np.asarray(inside.filter(ImageFilter.BoxBlur(width))) > 0
        drawn.paste(_RED, mask=Image.fromarray(near & (np.asarray(inside) == 0)))
    return drawn


def outline(mask: np.ndarray) -> str:
    """Trace the edges of a mask as an SVG path, in units of its cells."""
    strokes: list[str] = []
    for grid, stroke in ((mask, "M{1} {0}H{2}"), (mask.T, "M{0} {1}V{2}")):
        edges = np.diff(np.pad(grid, 1), axis=0)
        lines, ends = np.diff(edges, axis=1).nonzero()  # where each run of edges starts and stops
        strokes += map(stroke.format, lines[::2], ends[::2], ends[1::2])
    return "".join(strokes)
