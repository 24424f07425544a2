"""The VAE and the deep belief net."""

import math
from typing import TYPE_CHECKING, Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.methods.lightning import Batch, PixelMethod
from oneclass.models import autoencoders

Widths = Annotated[list[PositiveInt], Field(min_length=2, max_length=2)]


class VAE(PixelMethod):
    """A variational autoencoder, trained on cross-entropy plus β·KL (Higgins et al., 2017)."""

    widths: Widths
    latent: PositiveInt
    beta: NonNegativeFloat
    score: autoencoders.VAEScore

    if TYPE_CHECKING:
        model: autoencoders.VAE

    def build(self, train: Features, backbone: Backbone) -> autoencoders.VAE:
        channels = train.shape("pixels")[0]
        return autoencoders.VAE(channels, self.image_size, self.widths, self.latent, self.score)

    def training_step(self, batch: Batch) -> Tensor:
        x = batch["pixels"]
        mean, log_variance = self.model.posterior(x)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        logits = self.model.decoder(z)
        return self.model.negative_elbo(x, logits, mean, log_variance, self.beta).mean()


class DBN(PixelMethod):
    """A deep belief net: RBMs trained in turn by CD-1, each for an equal share of the steps."""

    hidden: Annotated[list[PositiveInt], Field(min_length=1)]
    score: autoencoders.DBNScore

    if TYPE_CHECKING:
        model: autoencoders.DBN

    def build(self, train: Features, backbone: Backbone) -> autoencoders.DBN:
        return autoencoders.DBN([math.prod(train.shape("pixels")), *self.hidden], self.score)

    def training_step(self, batch: Batch) -> Tensor:
        depth = self.global_step * len(self.hidden) // self.total_steps
        rbm = self.model.stack[depth]
        with torch.no_grad():
            data = self.model.embed(batch["pixels"], depth)
            up = rbm.up(data)
            reconstruction = rbm.down((torch.rand_like(up) < up).float())
        # The gradient of this difference is CD-1's update.
        return (rbm.free_energy(data) - rbm.free_energy(reconstruction)).mean()
