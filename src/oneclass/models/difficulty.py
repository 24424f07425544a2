"""Estimate how hard an image is to rebuild, whatever it shows."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_RIDGE = 10  # in images, so that a handful can't set a steep slope


def traits(pixels: Tensor) -> Tensor:
    """Measure the logarithms of the norms of each image's fine detail and of the image."""
    detail = pixels - F.avg_pool2d(pixels, 3, 1, 1)
    return torch.stack([x.flatten(1).norm(dim=1) for x in (detail, pixels)], 1).add(1e-3).log()


class Difficulty(nn.Module):
    """A linear fit of normal images' errors to their `traits`, up to a constant.

    Traits beyond the normal range count as its ends, so no image is excused without limit.
    """

    slopes: Tensor
    limits: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("slopes", torch.zeros(2))
        self.register_buffer("limits", torch.zeros(2, 2))

    def fit(self, traits: Tensor, errors: Tensor) -> None:
        centred = (traits - traits.mean(0)).double()
        scatter = centred.T @ centred
        scatter.diagonal().mul_(1 + _RIDGE / len(traits)).add_(1e-6)
        self.slopes.copy_(torch.linalg.solve(scatter, centred.T @ errors.double()))
        self.limits.copy_(torch.stack(traits.aminmax(dim=0)))

    def forward(self, traits: Tensor) -> Tensor:
        return traits.clamp(*self.limits.to(traits.device)) @ self.slopes.to(traits.device)
