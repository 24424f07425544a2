"""Pictures for pages and files."""

import base64
import io

import numpy as np
from PIL import Image, ImageOps


def data_uri(image: Image.Image, form: str) -> str:
    buffer = io.BytesIO()
    image.save(buffer, form, quality=85, icc_profile=None)
    return f"data:image/{form.lower()};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def from_data_uri(uri: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))


def shrunk(image: Image.Image, size: int) -> Image.Image:
    small = image.copy()
    small.info.clear()  # a camera's comments have no place in a page that gets passed around
    small.thumbnail((size, size))
    return small


def thumbnail(image: Image.Image, size: int = 112) -> str:
    small = shrunk(image, size)
    return data_uri(small, "PNG" if max(small.size) <= 32 else "JPEG")


def above(originals: np.ndarray, reconstructions: np.ndarray) -> str:
    """One row of images over the other. Both are (count, channels, size, size) in [0, 1]."""
    margins = (0, 0), (0, 0), (0, 0), (1, 1), (1, 1)
    both = np.pad(np.stack([originals, reconstructions]), margins, constant_values=1)
    _, count, channels, size, _ = both.shape
    sheet = both.transpose(0, 3, 1, 4, 2).reshape(2 * size, count * size, channels)
    return data_uri(Image.fromarray((sheet.squeeze() * 255).round().astype(np.uint8)), "PNG")


def overlay(image: Image.Image, heatmap: np.ndarray, scale: tuple[float, float]) -> Image.Image:
    """Clear at the scale's low end, through yellow, to red at its high end."""
    low, high = scale
    heat = (255 * ((heatmap - low) / (high - low)).clip(0, 1)).astype(np.uint8)
    grey = Image.fromarray(heat).resize(image.size, Image.Resampling.BICUBIC)
    colours = ImageOps.colorize(grey, black="#ffee00", mid="#ff8800", white="#e00000")
    return Image.composite(colours, image.convert("RGB"), grey.point(lambda v: min(1.3 * v, 165)))
