"""A few numbers that say how an image is lit, focused and framed."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# `across` and `down` are shares of the width and of the height. All others are logarithms.
NAMES = ("mean", "highlights", "grain", "edges", "contrast", "red", "blue", "across", "down")

_CELL = 8  # pixels across
_DARKEST = 1e-3  # a quarter of a grey level
_FLATTEST = 1e-8  # a squared curvature, far below what rounding to bytes leaves


def measure(pixels: Tensor, region: np.ndarray | None) -> Tensor:
    """Measure (batch, channels, height, width) images in [0, 1], as (batch, len(NAMES)).

    Sharpness is the detail at one scale over that at four times the scale, so lighting cancels.
    """
    pixels = pixels.contiguous()
    grey = pixels.mean(1, keepdim=True)
    weights = _cell_weights(region, grey)

    def mean(values: Tensor, block: int = 1) -> Tensor:
        return (_pooled(values, _CELL // block) * weights).sum((2, 3))

    colours = mean(pixels)
    level = colours.mean(1, keepdim=True)
    cells = _pooled(grey, _CELL)  # which a slight blur leaves as they are
    highlights = mean(cells**8, _CELL) ** (1 / 8)
    contrast = mean((cells - level[..., None, None]).square(), _CELL).sqrt()
    curvature = {block: _squared_curvature(_pooled(grey, block)) for block in (1, 2, 4, _CELL)}
    detail = {block: mean(values, block).log() / 2 for block, values in curvature.items()}
    columns = [
        _log(level),
        _log(highlights),
        detail[1] - detail[4],
        detail[2] - detail[_CELL],
        _log(contrast) - _log(level),
        _log(colours[:, [0, -1]]) - _log(level),
        _centre_of_mass(curvature[_CELL] * weights),
    ]
    return torch.cat(columns, 1)


def _log(brightness: Tensor) -> Tensor:
    return (brightness + _DARKEST).log()


def _pooled(values: Tensor, block: int) -> Tensor:
    return F.avg_pool2d(values, block, ceil_mode=True) if block > 1 else values


def _cell_weights(region: np.ndarray | None, grey: Tensor) -> Tensor:
    """Weigh the cells inside the region equally. Its outline is left out: that never blurs."""
    outside = torch.zeros_like(grey[:1])
    if region is not None:
        mask = torch.from_numpy(~region).view(torch.uint8)[None, None]
        outside = F.interpolate(mask, grey.shape[2:], mode="nearest-exact").to(grey)
    inside = F.max_pool2d(_pooled(outside, _CELL), 3, 1, 1) == 0
    inside |= ~inside.any()  # a thin region is all outline, and the paint around it adds nothing
    return inside / inside.sum()


def _squared_curvature(grey: Tensor) -> Tensor:
    """Square each pixel's difference from the mean of its four neighbours."""
    x = F.pad(grey, (1, 1, 1, 1), "replicate")
    around = x[..., :-2, 1:-1] + x[..., 2:, 1:-1] + x[..., 1:-1, :-2] + x[..., 1:-1, 2:]
    return (grey - around / 4).square() + _FLATTEST


def _centre_of_mass(mass: Tensor) -> Tensor:
    """Locate each map's centre of mass, as shares of its width and of its height."""
    centres = []
    for profile in (mass.sum((1, 2)), mass.sum((1, 3))):
        places = (torch.arange(profile.shape[1], device=mass.device) + 0.5) / profile.shape[1]
        centres.append((profile * places).sum(1) / profile.sum(1))
    return torch.stack(centres, 1)
