"""Distances to remembered normal images and patches."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from oneclass.models.base import Details, Joined, Model
from oneclass.runtime.kernels import linear

_BANK_CHUNK = 2048  # similarities are reduced while they are still in the CPU's cache


class Neighbours(Model):
    """The mean distance of x/‖x‖ to its k nearest training images (Bergman et al., 2020)."""

    bank: Tensor
    k: int

    def __init__(self, bank: Tensor, k: int) -> None:
        super().__init__(bank=bank, k=k)

    def forward(self, x: Tensor) -> Tensor:
        x = F.normalize(x, dim=1)
        nearest = linear(x, self.bank).topk(self.k, dim=1).indices
        # Taken anew: 1 − cosine has no digits left for close neighbours.
        return (x[:, None] - self.bank[nearest]).norm(dim=2).mean(1)


def cosine_distance_to(bank: Tensor, patches: Tensor) -> Tensor:
    """From each unit vector in `patches` to the nearest in `bank`."""
    best = [linear(patches, chunk).amax(-1) for chunk in bank.split(_BANK_CHUNK)]
    return 1 - torch.stack(best).amax(0)


class PatchBank(Model):
    """Each patch's distance to the nearest normal one. The score is the mean of the worst few."""

    reads = ("patches",)
    batch_size = 8
    bank: Tensor
    worst: int

    def __init__(self, bank: Tensor, worst: int) -> None:
        super().__init__(bank=bank, worst=worst)

    def details(self, *inputs: Tensor) -> Details:
        heatmap = cosine_distance_to(self.bank, inputs[0].float())
        return {"score": heatmap.flatten(1).topk(self.worst).values.mean(1), "heatmap": heatmap}

    def forward(self, patches: Tensor) -> Tensor:
        return self.details(patches)["score"]


class WholeAndPatches(Joined):
    """Joins a whole-image score and a patch score. Format-1 files hold `auto` as this."""

    reads = ("embedding", "patches")
    parts = ("whole", "patch")
    batch_size = PatchBank.batch_size
    whole: Model
    patch: Model

    def __init__(self, whole: Model, patch: Model) -> None:
        super().__init__(whole=whole, patch=patch)

    def measure(self, *inputs: Tensor) -> Details:
        embedding, patches = inputs
        local = self.patch.details(patches)
        return {
            "whole": self.whole(embedding),
            "patch": local["score"],
            "heatmap": local["heatmap"],
        }

    def join(self, measured: Mapping[str, Tensor]) -> Details:
        # A soft maximum: either part can raise the alarm alone, and two mild doubts add up.
        z = self.standardised(measured)
        return {"score": z.amax(1) + F.softplus(-(z[:, 0] - z[:, 1]).abs())}
