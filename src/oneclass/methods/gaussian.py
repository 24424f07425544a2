"""The mean and covariance of the normal features."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.methods.base import ClosedFormMethod
from oneclass.models import Model
from oneclass.models.shallow import Gaussians
from oneclass.runtime.kernels import linear


def principal_axes(train: Features, unit_length: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, and the covariance's non-zero eigenvalues and their vectors, largest first."""

    def batches() -> Iterator[Tensor]:  # so that memory does not grow with the images
        for batch in train.batches(1024):
            x = batch["embedding"].double()
            yield F.normalize(x, dim=1) if unit_length else x

    mean = reduce(torch.add, (x.sum(0) for x in batches())) / len(train)
    pieces = ((x - mean) / math.sqrt(max(len(train) - 1, 1)) for x in batches())
    if wide := len(train) < len(mean):  # then the small Gram matrix has the same eigenvalues
        centred = torch.cat(list(pieces))
        values, vectors = torch.linalg.eigh(centred @ centred.T)
    else:
        values, vectors = torch.linalg.eigh(reduce(Tensor.add_, (x.T @ x for x in pieces)))
    kept = values > max(1e-10 * float(values[-1]), 1e-14 * float(mean.square().sum()))
    values, vectors = values[kept].flip(0), vectors.T[kept].flip(0)
    return mean, values, F.normalize(vectors @ centred, dim=1, eps=1e-300) if wide else vectors


def main_axes(x: Tensor, count: int) -> Tensor:
    """Find the directions in which the rows of `x` vary most, as (count, dim)."""
    centred = (x - x.mean(0)).T.contiguous()
    return torch.linalg.eigh(linear(centred, centred))[1][:, -count:].T.contiguous()


def whitening_for(errors: Tensor, ridge: float) -> Tensor:
    """Make the matrix that whitens such rows, with a ridge in mean eigenvalues."""
    columns = errors.T.contiguous()
    values, vectors = torch.linalg.eigh(linear(columns, columns) / len(errors))
    # Turned back, so that whitened rows of different fits are on the same axes.
    return (vectors / (values.clamp(min=0) + ridge * values.mean() + 1e-9).sqrt()) @ vectors.T


class Mahalanobis(ClosedFormMethod):
    """One Gaussian per normal class on unit-length features, with a ridge on each covariance."""

    ridge: PositiveFloat

    def solve(self, train: Features, backbone: Backbone) -> Model:
        labels = train["label"].numpy()
        classes = (train.subset(labels == label) for label in np.unique(labels))
        means, variances, axes = zip(
            *(principal_axes(images, unit_length=True) for images in classes), strict=True
        )
        mean_eigenvalue = float(torch.cat(variances).sum()) / len(means) / len(means[0])
        ridge = self.ridge * (mean_eigenvalue or 1e-6)
        shrunk = [
            (v / (v + ridge)).sqrt()[:, None] * a for v, a in zip(variances, axes, strict=True)
        ]
        padded = pad_sequence(shrunk, batch_first=True)
        return Gaussians(torch.stack(means), padded, ridge, np.unique(labels).tolist())
