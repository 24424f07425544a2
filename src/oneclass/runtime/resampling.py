"""Resize maps and images inside a network."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def resized(x: Tensor, size: Sequence[int], interpolation: str = "bilinear") -> Tensor:
    """Resize (batch, channels, height, width) as Pillow would, with antialiasing."""
    if tuple(x.shape[-2:]) == tuple(size):
        return x
    with torch.autocast(x.device.type, enabled=False):
        return F.interpolate(x.float(), tuple(size), mode=interpolation, antialias=True)
