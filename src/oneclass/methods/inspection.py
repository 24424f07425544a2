"""The smaller steps of fitting the default model: its exposure, and how its parts are joined."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.models.exposure import Exposure
from oneclass.models.inspector import PARTS

# All in standard deviations.
_SOFTNESS, _NEARLY_A_MEAN = 1.5, 8.0
_LAYOUT_OF_FEW = -12.0  # in that mean, a fifth of the others' weight
_AREA = -2.5  # it is there for large defects, and would blur the verdict on small ones
_PER_DOUBLING = -1.5  # of a tiny image

_SLIGHT_ENLARGEMENT = 1.5
_REPEATED_LAYOUT = 0.05  # the share that is unexplained at most, as before a fixed camera


def joining(whole: float, unexplained: float, enlargement: float, few: bool) -> dict[str, Any]:
    """Choose the `softness` and `offsets` that keep a noisy part from spoiling the rest."""
    # Where good images don't repeat one layout, its errors say little.
    layout = _LAYOUT_OF_FEW if few else -math.log(max(unexplained / _REPEATED_LAYOUT, 1))
    # A tiny image holds no fine detail, so what tells it apart is what it shows as a whole.
    tiny = _PER_DOUBLING * math.log2(max(enlargement / _SLIGHT_ENLARGEMENT, 1))
    offsets = {"patch": tiny, "layout": layout + 2 * tiny, "whole": whole, "area": _AREA + tiny}
    return {
        "softness": _NEARLY_A_MEAN if few else _SOFTNESS,
        "offsets": torch.tensor([offsets[part] for part in PARTS]),
    }


def looks_of(train: Features, backbone: Backbone) -> list[list[int]]:
    """List the rows, columns and number of patches of each close look."""
    if backbone.spec.view and backbone.skips_patches:
        return [[*look.grid, look.patches] for look in backbone.spec.view.looks]
    return [[*train.shape("overview")[:2], train.shape("close_patches")[0]]]


def with_accepted_repeated(train: Features) -> Features:
    """Repeat the accepted images to a quarter of the rest, so that their differences are usual."""
    accepted = train["accepted"].numpy()
    times = max(len(train) // (4 * max(accepted.sum(), 1)), 1)
    return replace(train, rows=train.rows.repeat(np.where(accepted, times, 1)))


def fit_exposure(train: Features) -> Exposure:
    """Take each product's range of exposures, and the accepted images' own."""
    product, accepted = train["product"].numpy(), train["accepted"].numpy()
    ordinary = (train.subset((product == p) & ~accepted) for p in range(product.max() + 1))
    exposures = [images["exposure"] for images in ordinary]
    return Exposure.of(exposures, train.subset(accepted)["exposure"])
