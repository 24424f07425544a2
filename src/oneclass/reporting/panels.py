"""Draw an image, its heat map and its mask at one small size, to stand side by side."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from oneclass.reporting import pictures

_COLOURS = np.array([(0, 0, 20), (90, 20, 110), (200, 60, 80), (250, 145, 10), (255, 255, 130)])
_IMAGE_SHARE = 0.25  # that shows through the heat


def fitted(image: Image.Image, side: int) -> Image.Image:
    """Resize an image to the area of a square of this side, so that a strip stays legible."""
    scale = side / math.sqrt(image.width * image.height)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    small = image.convert("RGB").resize(size)
    small.info.clear()  # a camera's comments have no place in a page that gets passed around
    return small


def heat(image: Image.Image, heatmap: np.ndarray, low: float, high: float) -> Image.Image:
    """Colour a heat map from dark at `low` to yellow at `high`, over the image in grey."""
    values = np.asarray(Image.fromarray(heatmap).resize(image.size, Image.Resampling.BILINEAR))
    stops = np.linspace(low, max(high, low + 1e-12), len(_COLOURS))
    colours = np.stack([np.interp(values, stops, channel) for channel in _COLOURS.T], axis=2)
    grey = image.convert("L").convert("RGB")
    return Image.blend(Image.fromarray(colours.astype(np.uint8)), grey, _IMAGE_SHARE)


def mask(defects: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """Resize a mask. A pixel with any defect in it is white, so that no speck is lost."""
    pooled = F.adaptive_max_pool2d(torch.tensor(defects, dtype=torch.float32)[None], size[::-1])
    return Image.fromarray(pooled[0].bool().numpy())


def uri(panel: Image.Image) -> str:
    return pictures.data_uri(panel, "PNG" if panel.mode == "1" else "JPEG")
