"""Choose the patches of good images that the default model remembers."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from oneclass.backbones.view import Detail
from oneclass.features import Features
from oneclass.methods.base import Share
from oneclass.methods.gaussian import main_axes, whitening_for
from oneclass.models.memory import NEIGHBOURS, PatchMemory, blend, nearest
from oneclass.runtime.kernels import linear

_BANK_SIZES = {"fast": 8192, "normal": 16384, "fine": 32768}
_AXES = 64
_LANDMARKS = 2048  # patches, the distance to which says how rare another is
_RESIDUALS = 4096  # that the whitening is estimated from
_MOST_ACCEPTED = 200  # images
_ACCEPTED = -1  # the owner of their patches


@dataclass(frozen=True)
class Bank:
    """Chosen patches and sample residuals, each with the group of the image that it came from."""

    patches: Tensor
    axes: Tensor
    keys: Tensor
    owners: Tensor
    excess: Tensor  # how far an accepted patch is from the others, in distances that are usual
    residuals: Tensor
    residual_owners: Tensor
    ridge: float

    def memory_of(self, groups: Tensor) -> PatchMemory:
        """Make the memory that knows only these groups and the accepted images."""
        kept = torch.isin(self.owners, groups) | (self.owners == _ACCEPTED)
        residuals = self.residuals[torch.isin(self.residual_owners, groups)]
        return PatchMemory(
            bank=self.patches[kept],
            axes=self.axes,
            keys=self.keys[kept],
            whitening=whitening_for(residuals, self.ridge),
            tolerance=self.excess[kept].clamp(min=1),
            accepted=self.excess[kept] > 1,
        )


@dataclass(frozen=True, kw_only=True)
class Memory:
    """Draws a bank from a sample of patches, the more often the less other images have their like.

    So the bank's places go to what is rare, and not to the thousandth patch of background.
    """

    sample_size: PositiveInt
    bank_size: PositiveInt | None
    worst_share: Share
    ridge: PositiveFloat
    rarity_power: NonNegativeFloat

    def solve(self, train: Features, span: slice, detail: Detail) -> Bank:
        """Draw the bank of one look, which has this `span` of each image's close patches."""
        accepted, size = train["accepted"].numpy(), self.bank_size or _BANK_SIZES[detail]
        patches, groups = _sample(train.subset(~accepted), span, max(self.sample_size, size))
        axes = main_axes(patches[:8192].float(), _AXES)
        keys = _projected(patches, axes)
        landmark = _among_others(keys, groups, keys[:_LANDMARKS], groups[:_LANDMARKS], 1)[:, 0]
        rarity = (keys - keys[landmark]).norm(dim=1) + 1e-6
        # The largest of these are a draw without replacement (Efraimidis and Spirakis, 2006).
        weights = (rarity / rarity.mean() + 0.1) ** self.rarity_power
        lots = weights / torch.empty(len(keys)).exponential_()
        kept = lots.topk(min(size, len(keys))).indices.sort().values
        few = slice(_RESIDUALS)
        found = _among_others(keys[few], groups[few], keys[kept], groups[kept], NEIGHBOURS)
        residuals = blend(patches[None, few].float(), patches[kept[found]][None])[0][0]
        patches, owners, excess = patches[kept], groups[kept], torch.zeros(len(kept))
        if accepted.any():
            limit, most = rarity.quantile(0.95), size // 2
            extra, beyond = _unusual(train.subset(accepted), span, axes, keys[kept], limit, most)
            patches, excess = torch.cat([patches, extra]), torch.cat([excess, beyond])
            owners = F.pad(owners, (0, len(extra)), value=_ACCEPTED)
        keys = _projected(patches, axes)
        return Bank(patches, axes, keys, owners, excess, residuals, groups[few], self.ridge)


def _sample(train: Features, span: slice, most: int) -> tuple[Tensor, Tensor]:
    """Draw patches in random order, with the group of each one's image."""
    count = span.stop - span.start
    images = torch.randperm(len(train))[: max(most // 16, 1)].sort().values.numpy()
    each = min(math.ceil(most / len(images)), count)
    drawn = [
        image["close_patches"][0, span.start + torch.randperm(count)[:each]]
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
        own = groups == part
        found[own] = nearest(queries[own][None], keys, count, owners == part)[0]
    return found


def _unusual(
    accepted: Features, span: slice, axes: Tensor, keys: Tensor, limit: Tensor, most: int
) -> tuple[Tensor, Tensor]:
    """Pick the accepted images' patches that the bank lacks most, with their distance in limits."""
    images = accepted.subset(slice(None, None, -(-len(accepted) // _MOST_ACCEPTED)))
    patches = images["close_patches"][:, span].flatten(0, 1)
    own = _projected(patches, axes)
    distances = (own - keys[nearest(own[None], keys, 1)[0, :, 0]]).norm(dim=1)
    excess, kept = (distances / limit).topk(min(max(most, 1), len(patches)))
    return patches[kept], excess
