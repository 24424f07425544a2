"""Turn a grid of patch scores into a smooth map of pixel scores."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oneclass.models.base import Model
from oneclass.runtime.resampling import resized

_SIGMA = 4.0  # pixels, in PatchCore, PaDiM and Dinomaly alike


class Smoothing(Model):
    """Enlarges a square grid and blurs it. Both are linear, so one matrix does it for each axis."""

    matrix: Tensor  # (pixels, cells)

    def __init__(self, matrix: Tensor) -> None:
        super().__init__(matrix=matrix)

    @classmethod
    def between(
        cls, cells: int, pixels: int, mode: str = "linear", radius: int = 16
    ) -> "Smoothing":
        """Make one that interpolates by `mode`, and blurs with a Gaussian cut off at `radius`."""
        enlarged = F.interpolate(torch.eye(cells)[:, None], pixels, mode=mode)
        radius = min(radius, pixels - 1)
        bell = (-((torch.arange(-radius, radius + 1) / _SIGMA) ** 2) / 2).softmax(0)
        blurred = F.conv1d(F.pad(enlarged, (radius, radius), "reflect"), bell[None, None])
        return cls(blurred[:, 0].T.contiguous())

    def forward(self, grid: Tensor) -> Tensor:
        return self.matrix @ grid @ self.matrix.T


def as_heatmap(smooth: Tensor) -> Tensor:
    """Shrink blurred maps to a quarter of their side, which holds all that the blur has left."""
    side = max(smooth.shape[1] // 4, 1)
    return resized(smooth[:, None], (side, side))[:, 0]
