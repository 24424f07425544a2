"""AnoGAN and ADGAN, which train the same GAN and differ in how they search it."""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.func import functional_call

from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.methods.base import Weight
from oneclass.methods.generative import Widths
from oneclass.methods.lightning import Batch, PixelMethod
from oneclass.models import Model, gan


class GANMethod(PixelMethod):
    """A DCGAN with the non-saturating loss. Both players move in the same step."""

    widths: Widths
    latent: PositiveInt
    starts: PositiveInt
    search_steps: PositiveInt
    search_lr: PositiveFloat

    if TYPE_CHECKING:
        model: gan.GAN

    def build(self, train: Features, backbone: Backbone) -> gan.GAN:
        model = gan.GAN(train.shape("pixels")[0], self.image_size, self.widths, self.latent)
        self._starts = torch.randn(self.starts, self.latent)
        return model

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr, betas=(0.5, 0.999), fused=True)

    def training_step(self, batch: Batch) -> Tensor:
        real, critic = batch["pixels"], self.model.discriminator
        fake = self.model.draw(torch.randn(len(real), self.latent, device=real.device))
        of_real, of_fake = critic(torch.cat([real, fake.detach()])).chunk(2)
        critic_loss = F.softplus(-of_real).mean() + F.softplus(of_fake).mean()
        frozen = {name: value.detach() for name, value in critic.named_parameters()}
        return critic_loss + F.softplus(-functional_call(critic, frozen, fake)).mean()


class AnoGAN(GANMethod):
    feature_weight: Weight

    def finish(self) -> Model:
        search = self._starts, self.search_steps, self.search_lr
        return gan.AnoGAN(self.model, *search, self.feature_weight)


class ADGAN(GANMethod):
    generator_lr: NonNegativeFloat

    def finish(self) -> Model:
        search = self._starts, self.search_steps, self.search_lr
        return gan.ADGAN(self.model, *search, self.generator_lr)
