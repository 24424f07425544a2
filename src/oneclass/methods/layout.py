"""Fit the model of what is where in good images."""

import numpy as np
import torch

from oneclass.features import Features
from oneclass.methods.gaussian import main_axes, whitening_for
from oneclass.models.layout import Layout
from oneclass.runtime.kernels import linear

_CHANNELS = 64
_MOST_IMAGES, _MOST_AXES = 400, 128
_RIDGE = 0.1  # in mean eigenvalues, for the sum and for the whitening


def fit_layout(train: Features) -> tuple[Layout, float]:
    """Fit by ridge regression of an overview on those of the good images.

    Also return the share of the patches' variance that this leaves unexplained in a new image.
    """
    lots = torch.rand(len(train)) + train["accepted"]
    train = train.subset(np.sort(lots.argsort(descending=True)[:_MOST_IMAGES].numpy()))
    few = train.subset(slice(None, None, -(-len(train) // 32)))["overview"]
    channels = main_axes(few.flatten(0, 2).float(), _CHANNELS)
    maps = torch.cat([linear(part["overview"].float(), channels) for part in train.batches(16)])
    mean = maps.mean(0)
    offsets = (maps - mean).flatten(1)
    values, vectors = torch.linalg.eigh(linear(offsets, offsets).double())
    values = values.clamp(min=0) + _RIDGE * values.mean() + 1e-9
    axes = (vectors / values.sqrt()).T[-_MOST_AXES:].float() @ offsets

    # Each image's error if it were left out of the sum, in closed form.
    inverse = (vectors / values) @ vectors.T
    errors = ((inverse / inverse.diagonal()[:, None]).float() @ offsets).view(-1, len(channels))
    unexplained = errors.square().mean() / (maps.flatten(0, 2).var(0).mean() + 1e-9)
    return Layout(channels, mean, axes, whitening_for(errors, _RIDGE)), float(unexplained)
