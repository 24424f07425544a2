"""The smaller steps of fitting the default model: its exposure, and how its parts are joined."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from oneclass.backbones import Backbone
from oneclass.backbones.view import Look
from oneclass.features import Features
from oneclass.models.exposure import Exposure
from oneclass.models.inspector import PARTS

# All in standard deviations.
_SOFTNESS, _NEARLY_A_MEAN = 1.5, 8.0
_AREA = -2.5  # it is there for large defects, and would blur the verdict on small ones
_PER_DOUBLING = -2.0  # of a tiny image

_WEIGHTS_OF_FEW = {"patch": 1, "layout": 0.7, "whole": 0.25, "area": 0.01}  # in that mean
_RANGE_OF_FEW = 1.4  # the factor either way that good images' exposures are assumed to span
_SLIGHT_ENLARGEMENT = 1.5
_REPEATED_LAYOUT = 0.05  # the share that is unexplained at most, as before a fixed camera


def joining(whole: float, unexplained: float, enlargement: float, few: bool) -> dict[str, Any]:
    """Choose the `softness` and `offsets` that keep a noisy part from spoiling the rest."""
    # Where good images don't repeat one layout, its errors say little.
    layout = -math.log(max(unexplained / _REPEATED_LAYOUT, 1))
    softness, offsets = _SOFTNESS, {"patch": 0, "layout": layout, "whole": whole, "area": _AREA}
    if few:
        softness = _NEARLY_A_MEAN
        offsets = {part: softness * math.log(weight) for part, weight in _WEIGHTS_OF_FEW.items()}
    # A tiny image holds no fine detail, so what tells it apart is what it shows as a whole.
    doublings = math.log2(max(enlargement / _SLIGHT_ENLARGEMENT, 1))
    tiny = _PER_DOUBLING * doublings * softness / _SOFTNESS
    lower = {"patch": tiny, "layout": 2 * tiny, "whole": 0, "area": tiny}
    return {"softness": softness, "offsets": torch.tensor([offsets[p] + lower[p] for p in PARTS])}


def looks_of(train: Features, backbone: Backbone) -> Sequence[Look]:
    """List the close looks. A backbone that can't skip patches has one, at its own grid."""
    if backbone.spec.view and backbone.skips_patches:
        return backbone.spec.view.looks
    rows, columns, _ = train.shape("overview")
    return [Look((rows, columns), rows * columns)]


def with_accepted_repeated(train: Features) -> Features:
    """Repeat the accepted images to a quarter of the rest, so that their differences are usual."""
    accepted = train["accepted"].numpy()
    times = max(len(train) // (4 * max(accepted.sum(), 1)), 1)
    return replace(train, rows=train.rows.repeat(np.where(accepted, times, 1)))


def fit_exposure(train: Features, few: bool) -> Exposure:
    """Take each product's range of exposures, and the accepted images' own."""
    product, accepted = train["product"].numpy(), train["accepted"].numpy()
    ordinary = (train.subset((product == p) & ~accepted) for p in range(product.max() + 1))
    exposures = [images["exposure"] for images in ordinary]
    return Exposure.of(exposures, train.subset(accepted)["exposure"], _RANGE_OF_FEW if few else 1)
