"""Judge how much a patch looks like a defect, and not like a harmless rarity."""

import torch
from torch import Tensor

from oneclass.models.base import Model
from oneclass.runtime.kernels import linear


class Likeness(Model):
    """Linear discriminants on a patch's residual and features, one for each kind of defect.

    The largest counts, in standard deviations of the worst patches of good images.
    """

    weights: Tensor  # (kinds, 2 × dim)
    biases: Tensor

    def __init__(self, weights: Tensor, biases: Tensor) -> None:
        super().__init__(weights=weights, biases=biases)

    def forward(self, residuals: Tensor, patches: Tensor) -> Tensor:
        return linear(torch.cat([residuals, patches.float()], -1), self.weights, self.biases).amax(
            -1
        )
