"""Compare each patch with the most similar patches of good images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oneclass.models.base import Model
from oneclass.runtime.kernels import linear

NEIGHBOURS = 4
_SHARPNESS = 3  # a neighbour that is a third farther, squared, gets 1/e of the weight
_BUCKETS = 128


def nearest(queries: Tensor, keys: Tensor, count: int, barred: Tensor | None = None) -> Tensor:
    """Find about the `count` nearest keys to each (batch, patches, dim) query, as indices.

    The keys are dealt into buckets, of which each can give one neighbour. Taking maxima is many
    times quicker than taking their indices, which is then needed for the best buckets alone.
    `barred` keys are left out, unless there are no others.
    """
    offsets = -keys.square().sum(1) / 2
    if barred is not None and not barred.all():
        offsets = offsets.masked_fill(barred, -1e9)
    buckets = min(_BUCKETS, len(keys))
    spare = -len(keys) % buckets
    keys, offsets = F.pad(keys, (0, 0, 0, spare)), F.pad(offsets, (0, spare), value=-1e30)
    found = []
    for part in queries.split(256, dim=1):  # to stay within the CPU's cache
        closeness = linear(part.contiguous(), keys, offsets).unflatten(2, (-1, buckets))
        best = closeness.amax(2).topk(min(count, buckets)).indices
        within = closeness.gather(3, best[:, :, None].expand(-1, -1, closeness.shape[2], -1))
        found.append(within.argmax(2) * buckets + best)
    return torch.cat(found, 1)


def blend(patches: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
    """Return the patches' residuals from a blend of their neighbours, and the blend's weights."""
    differences = patches[:, :, None] - neighbours
    squared = (differences * differences).sum(3) + 1e-8
    weights = (-_SHARPNESS * squared / squared.amin(2, keepdim=True)).softmax(2)
    return (differences * weights[..., None]).sum(2), weights


class PatchMemory(Model):
    """Measures how far each patch is from a blend of its nearest good patches.

    The residual is whitened by those of good patches, and divided by the neighbours' `tolerance`,
    which is 1 but for those of accepted images. Neighbours are sought along the `axes` alone,
    where the bank's patches are the `keys`.
    """

    reads = ("close_patches",)
    bank: Tensor
    axes: Tensor
    keys: Tensor
    whitening: Tensor
    tolerance: Tensor
    accepted: Tensor  # 1 for the unusual patches of images that were accepted as good

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__(**tensors)

    def residuals(self, patches: Tensor, barred: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return each patch's residual in tolerances, and how much it resembles an accepted one."""
        patches = patches.float()
        neighbours = nearest(linear(patches, self.axes), self.keys, NEIGHBOURS, barred)
        residuals, weights = blend(patches, self.bank[neighbours])
        tolerance = self.tolerance[neighbours].mean(2, keepdim=True)
        accepted = (self.accepted[neighbours] * weights).sum(2)
        return residuals / tolerance, accepted

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """As `residuals`, but whitened."""
        residuals, accepted = self.residuals(patches)
        return linear(residuals, self.whitening), accepted
