"""Learn what tells defective patches from the worst patches of good images."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from oneclass.features import Features
from oneclass.models.likeness import Likeness
from oneclass.models.memory import PatchMemory
from oneclass.runtime.kernels import linear

_RIDGE = 2  # in mean eigenvalues


@dataclass(frozen=True)
class Suspects:
    """Images' worst patches, as (images, count, dim), with their residuals before whitening."""

    residuals: Tensor
    patches: Tensor

    @classmethod
    def of(
        cls,
        images: Features,
        span: slice,
        memory: PatchMemory,
        count: int,
        owners: Tensor | None = None,
    ) -> "Suspects":
        """Find them in this `span` of the close patches.

        Given the `owners` of the bank, no image is compared with its own group.
        """
        residuals, patches = [], []
        for image in images.batches(1):
            own = image["close_patches"][:, span].float()
            barred = None if owners is None else owners == image["group"]
            found, _ = memory.residuals(own, barred)
            worst = linear(found[0], memory.whitening).norm(dim=1).topk(min(count, own.shape[1]))
            residuals.append(found[0, worst.indices])
            patches.append(own[0, worst.indices])
        return cls(torch.stack(residuals), torch.stack(patches))

    def subset(self, which: Tensor) -> "Suspects":
        return Suspects(self.residuals[which], self.patches[which])

    def rows(self, whitening: Tensor) -> tuple[Tensor, Tensor]:
        """Return the whitened residuals and the features, with one row for each patch."""
        return linear(self.residuals.flatten(0, 1), whitening), self.patches.flatten(0, 1)


def fit_likeness(good: Suspects, kinds: Sequence[Suspects], whitening: Tensor) -> Likeness:
    """Fit two discriminants for each kind, by residuals and by features, and add them."""
    usual = good.rows(whitening)
    means = zip(*([x.mean(0) for x in kind.rows(whitening)] for kind in kinds), strict=True)
    weights = torch.cat([_fisher(x, torch.stack(m)) for x, m in zip(usual, means, strict=True)], 1)
    values = linear(torch.cat(usual, 1), weights)
    largest = (values - values.mean(0)).amax(1)
    spread = largest.std(correction=0) + 1e-6
    return Likeness(weights / spread, -(values.mean(0) + largest.mean()) / spread)


def _fisher(good: Tensor, bad_means: Tensor) -> Tensor:
    """Find Fisher's direction towards each mean, scaled so that good rows have unit spread."""
    centred = (good - good.mean(0)).T.contiguous()
    covariance = linear(centred, centred) / len(good)
    covariance.diagonal().add_(_RIDGE * covariance.diagonal().mean() + 1e-9)
    directions = torch.linalg.solve(covariance, (bad_means - good.mean(0)).T).T
    return directions / ((directions @ centred).square().mean(1, keepdim=True).sqrt() + 1e-6)
