"""Choose the patches of good images that the default model remembers."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from oneclass.features import Features
from oneclass.methods.base import Share
from oneclass.methods.gaussian import main_axes, whitening_for
from oneclass.models.memory import NEIGHBOURS, PatchMemory, blend, nearest
from oneclass.runtime.kernels import linear

_AXES = 96
_LANDMARKS = 2048  # patches, the distance to which says how rare another is
_RESIDUALS = 4096  # that the whitening is estimated from
_MOST_ACCEPTED = 200  # images


@dataclass(frozen=True, kw_only=True)
class Memory:
    """Draws a bank from a sample of patches, the more often the less other images have their like.

    So the bank's places go to what is rare, and not to the thousandth patch of background.
    """

    sample_size: PositiveInt
    bank_size: PositiveInt
    worst_share: Share
    ridge: PositiveFloat
    rarity_power: NonNegativeFloat
    tolerance_power: NonNegativeFloat

    def solve(self, train: Features) -> PatchMemory:
        accepted = train["accepted"].numpy()
        patches, groups = _sample(train.subset(~accepted), max(self.sample_size, self.bank_size))
        axes = main_axes(patches[:8192].float(), _AXES)
        keys = _projected(patches, axes)
        landmark = _among_others(keys, groups, keys[:_LANDMARKS], groups[:_LANDMARKS], 1)[:, 0]
        rarity = (keys - keys[landmark]).norm(dim=1) + 1e-6
        usual = rarity.mean()
        # The largest of these are a draw without replacement (Efraimidis and Spirakis, 2006).
        lots = (rarity / usual + 0.1) ** self.rarity_power / torch.empty(len(keys)).exponential_()
        kept = lots.topk(min(self.bank_size, len(keys))).indices.sort().values
        tolerance = (rarity[kept] / usual + 0.1) ** self.tolerance_power
        few = slice(_RESIDUALS)
        found = _among_others(keys[few], groups[few], keys[kept], groups[kept], NEIGHBOURS)
        residuals = blend(patches[None, few].float(), patches[kept[found]][None])[0][0]
        whitening = whitening_for(residuals, self.ridge)
        patches, keys, marks = patches[kept], keys[kept], torch.zeros(len(kept))
        if accepted.any():
            limit = rarity.quantile(0.95)
            extra, excess = _unusual(train.subset(accepted), axes, keys, limit, self.bank_size // 2)
            patches, keys = torch.cat([patches, extra]), torch.cat([keys, _projected(extra, axes)])
            at_limit = (limit / usual + 0.1) ** self.tolerance_power
            tolerance = torch.cat([tolerance, at_limit * excess.clamp(min=1)])
            marks = torch.cat([marks, (excess > 1).float()])
        return PatchMemory(
            bank=patches,
            axes=axes,
            keys=keys,
            whitening=whitening,
            tolerance=tolerance,
            accepted=marks,
        )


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


def _among_others(
    queries: Tensor, groups: Tensor, keys: Tensor, owners: Tensor, count: int
) -> Tensor:
    """Find each query's nearest keys among those of other groups, if there are any."""
    found = torch.empty(len(queries), min(count, len(keys)), dtype=torch.long)
    # Groups are taken together in sixteenths, which bars a few more keys than it must.
    sixteenths = torch.cat([groups, owners]).unique(return_inverse=True)[1] % 16
    groups, owners = sixteenths.split([len(groups), len(owners)])
    for part in groups.unique():
        barred = None if (owners == part).all() else owners == part
        found[groups == part] = nearest(queries[groups == part][None], keys, count, barred)[0]
    return found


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
