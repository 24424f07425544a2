"""Score good images with models that have not seen them or their copies."""

from dataclasses import dataclass

import numpy as np
import torch

from oneclass.detector import footage
from oneclass.features import Features
from oneclass.methods import inference
from oneclass.methods.base import Method
from oneclass.methods.context import Training
from oneclass.models import Model
from oneclass.models.base import Details

_MOST_HELD_OUT = 1000


@dataclass
class HeldOut:
    """A fitted model, and what models of its kind measured on images that they had not seen."""

    model: Model
    rows: np.ndarray  # those images' places in the training set
    measured: Details


def hold_out(
    method: Method, train: Features, training: Training, needed: int, enough: int | None = None
) -> HeldOut:
    """Fit the method, holding out `needed` images if it can. Accepted ones always stay in.

    A closed-form method is cross-fitted: each image is held out in turn, until there are `enough`,
    and the last model sees them all. Any other keeps a fifth back, but never more than half.
    """
    groups, order = train["group"].numpy(), _shuffled_groups(train, training.seed)
    if method.closed_form:
        # A model that lacks a fifth of few images is worse, which would raise the threshold.
        count = min(method.most_folds, len(order) if len(order) < 200 else 5)
        folds = [order[start::count] for start in range(count)]
    else:
        count = min(max(min(len(order) // 5, _MOST_HELD_OUT), needed), len(order) // 2)
        folds = [order[np.linspace(0, len(order) - 1, count).round().astype(int)]]
    with training.seeded():
        method = method.prepared_for(train, training.backbone)
    rows, measured = [], []
    for fold in footage.in_blocks(train, order, folds):
        held = np.isin(groups, fold)
        model = method.fitted(train.subset(footage.apart_from(train, held)), training)
        rows.append(footage.shuffled(train, np.flatnonzero(held)))
        measured.append(inference.measure(model, train.subset(rows[-1]), "Calibrating"))
        if enough and sum(map(len, rows)) >= enough:
            break
    model = method.fitted(train, training) if method.closed_form else model
    found = HeldOut(model, np.concatenate(rows), inference.concatenate(measured))
    product = train["product"][found.rows]
    found.measured["product"] = torch.eye(int(train["product"].max()) + 1)[product]
    return found


def _shuffled_groups(train: Features, seed: int) -> np.ndarray:
    """List the groups at random but product by product, so that each fold gets its share."""
    ordinary = train.subset(~train["accepted"].numpy())
    groups, first = np.unique(ordinary["group"].numpy(), return_index=True)
    order = np.random.default_rng(seed).permutation(len(groups))
    return groups[order[np.argsort(ordinary["product"].numpy()[first][order], kind="stable")]]
