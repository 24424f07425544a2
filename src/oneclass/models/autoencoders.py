"""Models that squeeze an image into a code: the VAE, the deep belief net and Deep SVDD."""

from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneclass.models.base import Details, Model
from oneclass.models.coders import Decoder, Encoder
from oneclass.runtime.kernels import linear

VAEScore = Literal["reconstruction", "elbo"]
DBNScore = Literal["reconstruction", "free_energy"]


def _squared_error(x: Tensor, rebuilt: Tensor) -> Tensor:
    return (x - rebuilt).square().flatten(1).sum(1)


class Reconstructing(Model):
    """A model of pixels whose `details` give a reconstruction along with the score."""

    reads = ("pixels",)

    def forward(self, x: Tensor) -> Tensor:
        return self.details(x)["score"]


class VAE(Reconstructing):
    """A variational autoencoder (Kingma and Welling, 2014), scored at the posterior's mean."""

    score: VAEScore

    def __init__(
        self, channels: int, size: int, widths: list[int], latent: int, score: VAEScore
    ) -> None:
        super().__init__(channels=channels, size=size, widths=widths, latent=latent, score=score)
        self.encoder = Encoder(channels, size, widths, 2 * latent)
        self.decoder = Decoder(channels, size, widths, latent)

    def posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        return mean, log_variance.clamp(-20, 20)

    def embed(self, x: Tensor) -> Tensor:
        return self.posterior(x)[0]

    @staticmethod
    def negative_elbo(
        x: Tensor, logits: Tensor, mean: Tensor, log_variance: Tensor, beta: float
    ) -> Tensor:
        likelihood = (F.softplus(logits) - x * logits).flatten(1).sum(1)
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2
        return likelihood + beta * divergence

    def details(self, *inputs: Tensor) -> Details:
        (x,) = inputs
        mean, log_variance = self.posterior(x)
        logits = self.decoder(mean)
        rebuilt = logits.sigmoid()
        if self.score == "elbo":
            score = self.negative_elbo(x, logits, mean, log_variance, beta=1)
        else:
            score = _squared_error(x, rebuilt)
        return {"score": score, "reconstruction": rebuilt}


class RBM(nn.Module):
    """A restricted Boltzmann machine with binary units."""

    def __init__(self, visible: int, hidden: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.01 * torch.randn(hidden, visible))
        self.visible_bias = nn.Parameter(torch.zeros(visible))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))

    def up(self, v: Tensor) -> Tensor:
        return linear(v, self.weight, self.hidden_bias).sigmoid()

    def down(self, h: Tensor) -> Tensor:
        return (h @ self.weight + self.visible_bias).sigmoid()

    def free_energy(self, v: Tensor) -> Tensor:
        hidden = F.softplus(linear(v, self.weight, self.hidden_bias)).sum(1)
        return -(v * self.visible_bias).sum(1) - hidden


class DBN(Reconstructing):
    """A deep belief net of stacked RBMs (Hinton et al., 2006)."""

    score: DBNScore

    def __init__(self, widths: list[int], score: DBNScore) -> None:
        super().__init__(widths=widths, score=score)
        self.stack = [RBM(*pair) for pair in pairwise(widths)]
        self.layers = nn.ModuleList(self.stack)

    def embed(self, x: Tensor, depth: int | None = None) -> Tensor:
        x = x.flatten(1)
        for rbm in self.stack[:depth]:
            x = rbm.up(x)
        return x

    def details(self, *inputs: Tensor) -> Details:
        (x,) = inputs
        rebuilt = self.embed(x)
        for rbm in reversed(self.stack):
            rebuilt = rbm.down(rebuilt)
        rebuilt = rebuilt.view_as(x)
        if self.score == "free_energy":
            score = self.stack[-1].free_energy(self.embed(x, depth=-1))
        else:
            score = _squared_error(x, rebuilt)
        return {"score": score, "reconstruction": rebuilt}


class DeepSVDD(Model):
    """The distance from a centre in a learned space: ‖φ(x) − c‖² − R² (Ruff et al., 2018)."""

    reads = ("pixels",)
    contrast_norm: bool
    bounds: Tensor  # of the training images after contrast normalisation
    centre: Tensor
    squared_radius: Tensor

    def __init__(
        self, channels: int, size: int, widths: list[int], latent: int, contrast_norm: bool
    ) -> None:
        super().__init__(
            channels=channels, size=size, widths=widths, latent=latent, contrast_norm=contrast_norm
        )
        self.encoder = Encoder(channels, size, widths, latent, lenet=True)
        self.register_buffer("bounds", torch.tensor([0.0, 1.0]))
        self.register_buffer("centre", torch.zeros(latent))
        self.register_buffer("squared_radius", torch.zeros(()))

    def prepare(self, x: Tensor) -> Tensor:
        if self.contrast_norm:
            x = x - x.mean((1, 2, 3), keepdim=True)
            x = x / x.abs().mean((1, 2, 3), keepdim=True).clamp(min=1 / 255)
        return (x - self.bounds[0]) / (self.bounds[1] - self.bounds[0]).clamp(min=1e-6)

    def embed(self, x: Tensor) -> Tensor:
        return self.encoder(self.prepare(x))

    def squared_distance(self, x: Tensor) -> Tensor:
        return (self.embed(x) - self.centre).square().sum(1)

    def forward(self, x: Tensor) -> Tensor:
        return self.squared_distance(x) - self.squared_radius
