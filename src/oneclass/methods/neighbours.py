"""Methods that remember normal images or patches."""

import math

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.methods.base import ClosedFormMethod, Share
from oneclass.models import Model
from oneclass.models.neighbours import Neighbours, PatchBank
from oneclass.runtime.kernels import linear

_AXES = 64


class KNN(ClosedFormMethod):
    k: PositiveInt

    def solve(self, train: Features, backbone: Backbone) -> Model:
        return Neighbours(F.normalize(train["embedding"], dim=1), min(self.k, len(train)))


class PatchKNN(ClosedFormMethod):
    """A bank of patches drawn evenly from the training images, and merged by one step of k-means.

    A mean stands for its patches better than any one of them, so the bank can be small. A coreset
    would seek out rare patches, and in a "good" folder those are the hidden defects.
    """

    sample_size: PositiveInt
    bank_size: PositiveInt
    worst_share: Share

    @property
    def reads(self) -> tuple[str, ...]:
        return ("patches",)

    def solve(self, train: Features, backbone: Backbone) -> Model:
        rows, columns, _ = train.shape("patches")
        total = len(train) * rows * columns
        drawn = torch.randperm(total)[: max(self.sample_size, self.bank_size)].numpy()
        image, position = divmod(drawn, rows * columns)
        sample = train.arrays["patches"][train.rows[image], position // columns, position % columns]
        bank = _merged(torch.from_numpy(sample), self.bank_size)
        return PatchBank(bank, math.ceil(self.worst_share * rows * columns))


def _merged(patches: Tensor, count: int) -> Tensor:
    """The first `count` unit vectors, each averaged with those of the rest that are nearest it."""
    sums = patches[:count].to(torch.float32, copy=True)
    if len(patches) <= count:
        return sums
    # Which is nearest is decided along the main axes alone, in a sixth of the time.
    axes = torch.svd_lowrank(sums, min(_AXES, *sums.shape), niter=1)[2].T.contiguous()
    seeds = linear(sums, axes)
    offsets = -seeds.square().sum(1) / 2
    for chunk in map(Tensor.float, patches[count:].split(512)):
        nearest = linear(linear(chunk, axes), seeds, offsets).numpy().argmax(1)  # torch's is slow
        sums.index_add_(0, torch.from_numpy(nearest), chunk)
    return F.normalize(sums, dim=1)
