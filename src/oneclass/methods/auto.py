"""The default method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from oneclass.backbones import Backbone
from oneclass.backbones.view import Detail
from oneclass.features import Features
from oneclass.methods import inference, inspection, products
from oneclass.methods.base import ClosedFormMethod
from oneclass.methods.layout import fit_layout
from oneclass.methods.likeness import Suspects, fit_likeness
from oneclass.methods.memory import Bank, Memory
from oneclass.models import Model
from oneclass.models.defects import TaughtInspector
from oneclass.models.inspector import Inspector

_GOOD_IMAGES = 48  # whose worst patches are set against the defects
_SUSPECTS = 16  # patches of each
_DRAWN = 12  # patches of an image with drawn defects, which are taken to show them


@dataclass(frozen=True)
class _Searched:
    """What takes searches of the bank, and so is found once for all folds."""

    bank: Bank
    good: Suspects
    groups: Tensor  # of `good`
    drawn: Sequence[Suspects]  # by kind


class Auto(ClosedFormMethod):
    """Sees scratches, missing or misplaced parts, other kinds of thing, and failed lighting."""

    detail: Detail
    whole: ClosedFormMethod
    patch: Memory
    whole_offset: float
    drawn: Sequence[Features] = ()
    defects: Features | None = None
    searched: _Searched | None = None

    learns_from_defects = True

    @property
    def reads(self) -> tuple[str, ...]:
        return Inspector.reads

    @property
    def standardises(self) -> bool:
        return True

    @property
    def view_detail(self) -> Detail | None:
        return self.detail

    def shown(self, drawn: Sequence[Features]) -> "Auto":
        return replace(self, drawn=drawn)

    def taught_by(self, defects: Features) -> "Auto":
        return replace(self, defects=defects)

    def prepared_for(self, train: Features) -> "Auto":
        return replace(self, searched=self._search(train))

    def _search(self, train: Features) -> _Searched:
        # Copies of a few images say little about how good ones vary, so no scale is trusted.
        patch = replace(self.patch, ridge=100) if _has_few(train) else self.patch
        bank = patch.solve(train, self.detail)
        memory, ordinary = bank.memory_of(train["group"]), train.subset(~train["accepted"].numpy())
        sample = ordinary.subset(torch.randperm(len(ordinary))[:_GOOD_IMAGES].numpy())
        good = Suspects.of(sample, memory, _SUSPECTS, bank.owners)
        drawn = [Suspects.of(images, memory, _DRAWN) for images in self.drawn]
        return _Searched(bank, good, sample["group"], drawn)

    def solve(self, train: Features, backbone: Backbone) -> Model:
        searched = self.searched or self._search(train)
        memory = searched.bank.memory_of(train["group"])
        known = torch.isin(searched.groups, train["group"])
        # Copies of a held-out image may be the whole sample, as after a stop of the line.
        good = searched.good.subset(known) if known.any() else searched.good
        layout, unexplained = fit_layout(train)
        looks = inspection.looks_of(train, backbone)
        joining = self.whole_offset, unexplained, backbone.enlargement, _has_few(train)
        model = (Inspector if self.defects is None else TaughtInspector)(
            products=products.examples_of(train, train["product"].numpy()),
            whole=self.whole.solve(inspection.with_accepted_repeated(train), backbone),
            patch=memory,
            likeness=fit_likeness(good, searched.drawn, memory.whitening),
            layout=layout,
            exposure=inspection.fit_exposure(train, _has_few(train)),
            looks=looks,
            worst=math.ceil(self.patch.worst_share * looks[-1][2]),
            **inspection.joining(*joining),
        )
        if isinstance(model, TaughtInspector) and self.defects is not None:
            model.known = inference.measure(model, self.defects, "Learning the defects")
        return model


def _has_few(train: Features) -> bool:
    return bool(train["stand_in"].any())
