"""Fit the default model's judge of one close look, for all good images or for a fold of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from oneclass.backbones.view import Look
from oneclass.features import Features
from oneclass.methods.likeness import Suspects, fit_likeness
from oneclass.methods.memory import Bank
from oneclass.models.closeup import Closeup

_GOOD_IMAGES = 48  # whose worst patches are set against the defects
_SUSPECTS = 16  # patches of each
_DRAWN = 12  # patches of an image with drawn defects, which are taken to show them


@dataclass(frozen=True)
class Searched:
    """What takes searches of a look's bank, and so is found once for all folds."""

    look: Look
    bank: Bank
    good: Suspects
    groups: Tensor  # of `good`
    drawn: Sequence[Suspects]  # by kind

    @classmethod
    def of(
        cls, look: Look, span: slice, bank: Bank, train: Features, drawn: Sequence[Features]
    ) -> "Searched":
        """Find the worst patches of good and drawn images, in the look's `span` of them."""
        memory, ordinary = bank.memory_of(train["group"]), train.subset(~train["accepted"].numpy())
        sample = ordinary.subset(torch.randperm(len(ordinary))[:_GOOD_IMAGES].numpy())
        good = Suspects.of(sample, span, memory, _SUSPECTS, bank.owners)
        bad = [Suspects.of(images, span, memory, _DRAWN) for images in drawn]
        return cls(look, bank, good, sample["group"], bad)

    def closeup_of(self, groups: Tensor) -> Closeup:
        """Make the judge that knows only these groups of good images."""
        memory, known = self.bank.memory_of(groups), torch.isin(self.groups, groups)
        # Copies of a held-out image may be the whole sample, as after a stop of the line.
        good = self.good.subset(known) if known.any() else self.good
        likeness = fit_likeness(good, self.drawn, memory.whitening)
        return Closeup(memory, likeness, list(self.look.grid), self.look.patches)
