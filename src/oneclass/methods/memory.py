"""Choose the patches of good images that the default model remembers."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from oneclass.features import Features
from oneclass.methods.base import Share
from oneclass.methods.gaussian import main_axes
from oneclass.models.memory import PatchMemory, nearest
from oneclass.runtime.kernels import linear

_AXES = 96
_LANDMARKS = 2048
_MOST_ACCEPTED = 200  # images


@dataclass(frozen=True, kw_only=True)
class Memory:
    """Draws a bank from a sample of patches, the more often the less other images have their like.

    So the bank's places go to what is rare, and not to the thousandth patch of background.
    """

    sample_size: PositiveInt
    bank_size: PositiveInt
    worst_share: Share
    rarity_power: NonNegativeFloat
    tolerance_power: NonNegativeFloat

    def solve(self, train: Features) -> PatchMemory:
        accepted = train["accepted"].numpy()
        patches, groups = _sample(train.subset(~accepted), max(self.sample_size, self.bank_size))
        axes = main_axes(patches[:8192].float(), _AXES)
        keys = _projected(patches, axes)
        rarity = _rarity(keys, groups)
        usual = rarity.mean()
        # The largest of these are a draw without replacement (Efraimidis and Spirakis, 2006).
        lots = (rarity / usual + 0.1) ** self.rarity_power / torch.empty(len(keys)).exponential_()
        kept = lots.topk(min(self.bank_size, len(keys))).indices.sort().values
        tolerance = (rarity[kept] / usual + 0.1) ** self.tolerance_power
        patches, keys, marks = patches[kept], keys[kept], torch.zeros(len(kept))
        if accepted.any():
            limit = rarity.quantile(0.99)
            extra, excess = _unusual(train.subset(accepted), axes, keys, limit, self.bank_size // 2)
            patches, keys = torch.cat([patches, extra]), torch.cat([keys, _projected(extra, axes)])
            at_limit = (limit / usual + 0.1) ** self.tolerance_power
            tolerance = torch.cat([tolerance, at_limit * excess.clamp(min=1).sqrt()])
            marks = torch.cat([marks, (excess > 1).float()])
        return PatchMemory(patches, axes, keys, tolerance, marks)


def _sample(train: Features, most: int) -> tuple[Tensor, Tensor]:
    """Draw patches in random order, with the group of each one's image."""
    count = train.shape("close_patches")[0]
    images = torch.randperm(len(train))[: max(most // 16, 1)].sort().values.numpy()
    each = min(math.ceil(most / len(images)), count)
    drawn = [
        image["close_patches"][0, torch.randperm(count)[:each]]
        for image in train.subset(images).batches(1)
    ]
    groups = torch.from_numpy(np.repeat(train["group"].numpy()[images], each))
    order = torch.randperm(len(groups))
    return torch.cat(drawn)[order], groups[order]


def _projected(patches: Tensor, axes: Tensor) -> Tensor:
    return torch.cat([linear(part.float(), axes) for part in patches.split(4096)])


def _rarity(keys: Tensor, groups: Tensor) -> Tensor:
    """Measure each key's distance to the nearest of the first keys that is of another group."""
    rarity, landmarks = torch.empty(len(keys)), keys[:_LANDMARKS]
    # Groups are taken together in sixteenths, which bars a few more landmarks than it must.
    groups = groups.unique(return_inverse=True)[1] % 16
    for part in groups.unique():
        own = groups == part
        barred = own[: len(landmarks)]
        found = nearest(keys[own][None], landmarks, 1, None if barred.all() else barred)[0, :, 0]
        rarity[own] = (keys[own] - landmarks[found]).norm(dim=1)
    return rarity + 1e-6


def _unusual(
    accepted: Features, axes: Tensor, keys: Tensor, limit: Tensor, most: int
) -> tuple[Tensor, Tensor]:
    """Pick the accepted images' patches that the bank lacks most, with their distance in limits."""
    images = accepted.subset(slice(None, None, -(-len(accepted) // _MOST_ACCEPTED)))
    patches = images["close_patches"].flatten(0, 1)
    own = _projected(patches, axes)
    distances = (own - keys[nearest(own[None], keys, 1)[0, :, 0]]).norm(dim=1)
    excess, kept = (distances / limit).topk(min(max(most, 1), len(patches)))
    return patches[kept], excess
