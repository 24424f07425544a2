"""The mean and covariance of the normal features."""

import math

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


def principal_axes(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, and the covariance's non-zero eigenvalues and their vectors, largest first."""
    mean = x.mean(0)
    centred = (x - mean) / math.sqrt(max(len(x) - 1, 1))
    wide = len(x) < x.shape[1]  # then the small Gram matrix has the same eigenvalues
    values, vectors = torch.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    kept = values > max(1e-10 * float(values[-1]), 1e-14 * float(mean.square().sum()))
    values, vectors = values[kept].flip(0), vectors.T[kept].flip(0)
    return mean, values, F.normalize(vectors @ centred, dim=1, eps=1e-300) if wide else vectors


class Mahalanobis(ClosedFormMethod):
    """One Gaussian per normal class on unit-length features, with a ridge on each covariance."""

    ridge: PositiveFloat

    def solve(self, train: Features, backbone: Backbone) -> Model:
        x, labels = F.normalize(train["embedding"].double(), dim=1), train["label"]
        means, variances, axes = zip(
            *(principal_axes(x[labels == c]) for c in labels.unique()), strict=True
        )
        mean_eigenvalue = float(torch.cat(variances).sum()) / len(means) / x.shape[1]
        ridge = self.ridge * (mean_eigenvalue or 1e-6)
        shrunk = [
            (v / (v + ridge)).sqrt()[:, None] * a for v, a in zip(variances, axes, strict=True)
        ]
        return Gaussians(torch.stack(means), pad_sequence(shrunk, batch_first=True), ridge)
