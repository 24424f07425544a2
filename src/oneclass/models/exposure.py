"""Notice failed lighting, to which a network's features are nearly blind."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from oneclass.models.base import Model

_LEEWAY = math.log(1.3)  # at the least
_STEEPNESS = 40  # standard deviations of the score, for a factor of e
_NEARLY_BLACK = 0.02


def _log(means: Tensor) -> Tensor:
    return (means + _NEARLY_BLACK).log()


class Exposure(Model):
    """Scores how far any colour's mean lies beyond the range of the product's good images.

    It may leave that range by the range's own width, or by 30% if that is more.
    """

    reads = ("exposure",)
    ranges: Tensor  # (2, products, channels), of logarithms
    accepted: Tensor

    def __init__(self, ranges: Tensor, accepted: Tensor) -> None:
        super().__init__(ranges=ranges, accepted=accepted)

    @classmethod
    def of(cls, products: Sequence[Tensor], accepted: Tensor, widening: float) -> "Exposure":
        """Take each product's range but for a twentieth at either end, widened by a factor."""
        ends = torch.tensor([0.05, 0.95])
        ranges = torch.stack([_log(x).quantile(ends, dim=0) for x in products], 1)
        return cls(ranges + math.log(widening) * torch.tensor([[[-1]], [[1]]]), _log(accepted))

    def forward(self, means: Tensor, product: Tensor) -> tuple[Tensor, Tensor]:
        """Return the score, which is negative within the leeway, and whether it is brighter."""
        values, low, high = _log(means), product @ self.ranges[0], product @ self.ranges[1]
        outside = torch.maximum(low - values, values - high)
        beyond = (outside - (high - low).clamp(min=_LEEWAY)).amax(1)
        if len(self.accepted):
            nearest = (values[:, None] - self.accepted).abs().amax(2).amin(1)
            beyond = beyond.minimum(nearest - _LEEWAY)
        return _STEEPNESS * beyond, (2 * values - low - high).sum(1) > 0
