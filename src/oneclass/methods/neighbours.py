"""Methods that remember normal images or patches."""

import math

import torch
import torch.nn.functional as F
from pydantic import PositiveInt

from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.methods.base import ClosedFormMethod, Share
from oneclass.models import Model
from oneclass.models.neighbours import Neighbours, PatchBank, WholeAndPatches


class KNN(ClosedFormMethod):
    k: PositiveInt

    def solve(self, train: Features, backbone: Backbone) -> Model:
        return Neighbours(F.normalize(train["embedding"], dim=1), min(self.k, len(train)))


class PatchKNN(ClosedFormMethod):
    """A bank of patches drawn evenly from the training images.

    A coreset would seek out rare patches, and in a "good" folder those are the hidden defects.
    """

    bank_size: PositiveInt
    worst_share: Share

    @property
    def reads(self) -> tuple[str, ...]:
        return ("patches",)

    def solve(self, train: Features, backbone: Backbone) -> Model:
        rows, columns, _ = train.shape("patches")
        total = len(train) * rows * columns
        drawn = torch.randperm(total)[: self.bank_size].sort().values.numpy()
        image, position = divmod(drawn, rows * columns)
        bank = train.arrays["patches"][train.rows[image], position // columns, position % columns]
        return PatchBank(torch.from_numpy(bank), math.ceil(self.worst_share * rows * columns))


class Auto(ClosedFormMethod):
    """A whole-image score and a patch score from one forward pass."""

    whole: ClosedFormMethod
    patch: PatchKNN

    @property
    def reads(self) -> tuple[str, ...]:
        return WholeAndPatches.reads

    @property
    def standardises(self) -> bool:
        return True

    def solve(self, train: Features, backbone: Backbone) -> Model:
        return WholeAndPatches(self.whole.solve(train, backbone), self.patch.solve(train, backbone))
