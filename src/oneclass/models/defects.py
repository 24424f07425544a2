"""The default model, taught by a few images that are known to be bad."""

from collections.abc import Mapping

import torch
from torch import Tensor

from oneclass.models.base import Details
from oneclass.models.inspector import PARTS, Inspector

_SUSPECTS = 16  # an image's worst patches, which are all that is searched for known defects
_DEFECTIVE = 3  # of those, which are taken to show a bad image's defect
_FOLDS = 4
_GAIN = 0.25  # of each of the two discriminants, in standard deviations


class TaughtInspector(Inspector):
    """Adds to the score how much an image's worst patches resemble those of the bad images.

    Two ridge discriminants judge that, by the patches' residuals and by their features. They count
    only as far as the bad images stand out by their patches, and not by their layout. What the
    plain model sees stays in the score, so it still catches other kinds of defect.
    """

    extra_columns = 2
    known: Details  # what it measures on the bad images; needed to standardise it, and not saved
    discriminants: Tensor
    gain: Tensor

    def __init__(self, **arguments: object) -> None:
        super().__init__(**arguments)  # type: ignore[arg-type]
        width = self.closeups[0].memory.bank.shape[1]
        self.register_buffer("discriminants", torch.zeros(2, width))
        self.register_buffer("gain", torch.zeros(()))

    @property
    def scale_may_overfit(self) -> bool:
        return True

    def evidence(self, patches: Tensor, residuals: Tensor) -> Details:
        worst = residuals.norm(dim=2).topk(min(_SUSPECTS, patches.shape[1])).indices
        index = worst[..., None].expand(-1, -1, patches.shape[2])
        both = [x.float().gather(1, index) for x in (residuals, patches)]
        return {"suspects": torch.stack(both, 1)}

    def columns(self, measured: Mapping[str, Tensor]) -> Tensor:
        likeness = measured.get("taught")
        likeness = self._likeness(measured["suspects"]) if likeness is None else likeness
        return torch.cat([super().columns(measured), likeness], 1)

    def _likeness(self, suspects: Tensor) -> Tensor:
        each = (suspects * self.discriminants.to(suspects.device)[:, None]).sum(3)
        return each.topk(min(2, each.shape[2])).values.mean(2)

    def _fit_discriminants(self, suspects: Tensor) -> None:
        for index in range(2):
            good = suspects[:, index].flatten(0, 1)
            bad = self.known["suspects"][:, index, :_DEFECTIVE].flatten(0, 1)
            covariance = good.T.cov(correction=0)
            covariance.diagonal().add_(covariance.diagonal().mean() + 1e-9)
            self.discriminants[index] = torch.linalg.solve(covariance, bad.mean(0) - good.mean(0))

    def standardise_on(self, held_out: Mapping[str, Tensor]) -> None:
        # A discriminant scores its own good images too evenly, so its scale is cross-fitted.
        suspects = held_out["suspects"]
        fold, likeness = torch.arange(len(suspects)) % _FOLDS, torch.empty(len(suspects), 2)
        for index in fold.unique():
            self._fit_discriminants(suspects[fold != index])
            likeness[fold == index] = self._likeness(suspects[fold == index])
        self._fit_discriminants(suspects)
        super().standardise_on({**held_out, "taught": likeness})
        centre, spread = self.scale(self.known)
        parts = ((self.columns(self.known) - centre) / spread)[:, : len(PARTS)]
        shares = (parts + self.offsets.cpu()).softmax(1).mean(0)
        by_patches = shares[PARTS.index("patch")] + shares[PARTS.index("area")]
        self.gain.copy_(_GAIN * ((by_patches - 0.2) / 0.3).clamp(0, 1))

    def combine(self, standardised: Tensor, exposure: Tensor) -> Tensor:
        parts, likeness = standardised.split([len(PARTS), self.extra_columns], 1)
        plain = super().combine(parts, exposure)
        # Being unlike the known defects must not excuse a new kind.
        return plain + self.gain.to(parts.device) * likeness.clamp(min=-1).sum(1)
