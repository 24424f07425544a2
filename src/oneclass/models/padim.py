"""PaDiM's patch features, and their distances to a Gaussian at each place in the image."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from oneclass.models.base import Details, Model
from oneclass.models.smoothing import Smoothing, as_heatmap


def patches_of(maps: Sequence[Tensor], channels: Sequence[Sequence[int]]) -> Tensor:
    """Join each map's `channels` on the finest grid, as (places, batch, dim)."""
    size = max(x.shape[1:3] for x in maps)
    pairs = zip(maps, channels, strict=True)
    chosen = (x[..., list(own)].float().permute(0, 3, 1, 2) for x, own in pairs if own)
    return torch.cat([F.interpolate(x, size) for x in chosen], 1).flatten(2).permute(2, 0, 1)


class PatchGaussians(Model):
    """Each patch's Mahalanobis distance at its own place. The score is the smoothed map's peak."""

    batch_size = 32
    channels: list[list[int]]
    means: Tensor  # (places, 1, dim)
    whitening: Tensor  # (places, dim, dim): times its transpose, it is the inverse covariance
    smoothing: Smoothing

    def __init__(
        self,
        reads: Sequence[str],
        channels: list[list[int]],
        means: Tensor,
        whitening: Tensor,
        smoothing: Smoothing,
    ) -> None:
        gaussians = {"means": means, "whitening": whitening}
        super().__init__(reads=tuple(reads), channels=channels, smoothing=smoothing, **gaussians)

    def details(self, *inputs: Tensor) -> Details:
        centred = (patches_of(inputs, self.channels) - self.means).contiguous()
        distances = (centred @ self.whitening).norm(dim=2).T
        smooth = self.smoothing(distances.unflatten(1, (self.smoothing.matrix.shape[1], -1)))
        return {"score": smooth.amax((1, 2)), "heatmap": as_heatmap(smooth)}

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.details(*inputs)["score"]
