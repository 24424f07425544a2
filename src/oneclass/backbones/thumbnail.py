"""The small grey square by which copies of an image are recognised."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

FULL_SIDE = 112  # enough to show dust and grain, in 12 KB


def thumbnail(pixels: Tensor) -> Tensor:
    """Shrink (batch, channels, height, width) images in [0, 1] to one row of bytes each.

    The row holds a square, so that a quarter turn lines up. Small images are not enlarged.
    """
    side = min(FULL_SIDE, math.isqrt(pixels.shape[-2] * pixels.shape[-1]))
    grey = pixels.float().mean(1, keepdim=True)
    square = F.interpolate(grey, (side, side), mode="bicubic", antialias=True)
    return (255 * square).round().clamp(0, 255).to(torch.uint8).flatten(1)
