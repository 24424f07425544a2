"""The default method."""

import math
from collections.abc import Sequence
from dataclasses import replace

from oneclass.backbones import Backbone
from oneclass.backbones.view import Detail
from oneclass.features import Features
from oneclass.methods import inference, inspection, products
from oneclass.methods.base import ClosedFormMethod
from oneclass.methods.closeup import Searched
from oneclass.methods.layout import fit_layout
from oneclass.methods.memory import Memory
from oneclass.models import Model
from oneclass.models.defects import TaughtInspector
from oneclass.models.inspector import Inspector


class Auto(ClosedFormMethod):
    """Sees scratches, missing or misplaced parts, other kinds of thing, and failed lighting."""

    detail: Detail
    whole: ClosedFormMethod
    patch: Memory
    whole_offset: float
    drawn: Sequence[Features] = ()
    defects: Features | None = None
    searched: Sequence[Searched] = ()  # by look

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

    def prepared_for(self, train: Features, backbone: Backbone) -> "Auto":
        return replace(self, searched=self._search(train, backbone))

    def _search(self, train: Features, backbone: Backbone) -> list[Searched]:
        # Copies of a few images say little about how good ones vary, so no scale is trusted.
        patch = replace(self.patch, ridge=100) if _has_few(train) else self.patch
        searched, span = [], slice(0)
        for look in inspection.looks_of(train, backbone):
            span = slice(span.stop, span.stop + look.patches)
            bank = patch.solve(train, span, self.detail)
            searched.append(Searched.of(look, span, bank, train, self.drawn))
        return searched

    def solve(self, train: Features, backbone: Backbone) -> Model:
        searched = self.searched or self._search(train, backbone)
        layout, unexplained = fit_layout(train)
        joining = self.whole_offset, unexplained, backbone.enlargement, _has_few(train)
        model = (Inspector if self.defects is None else TaughtInspector)(
            products=products.examples_of(train, train["product"].numpy()),
            whole=self.whole.solve(inspection.with_accepted_repeated(train), backbone),
            closeups=[own.closeup_of(train["group"]) for own in searched],
            layout=layout,
            exposure=inspection.fit_exposure(train, _has_few(train)),
            worst=math.ceil(self.patch.worst_share * searched[-1].look.patches),
            **inspection.joining(*joining),
        )
        if isinstance(model, TaughtInspector) and self.defects is not None:
            model.known = inference.measure(model, self.defects, "Learning the defects")
        return model


def _has_few(train: Features) -> bool:
    return bool(train["stand_in"].any())
