import copy
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.methods.lightning import Batch, GradientMethod
from oneclass.models import occnn


class OCCNN(GradientMethod):
    """OC-CNN: learns to tell normal features from N(0, σ²) noise (Oza and Patel, 2019)."""

    variant: occnn.Variant
    sigma: PositiveFloat
    tail_epochs: PositiveInt

    if TYPE_CHECKING:
        model: occnn.OCCNN

    @property
    def reads(self) -> tuple[str, ...]:
        return ("trunk",)

    def build(self, train: Features, backbone: Backbone) -> occnn.OCCNN:
        tail = copy.deepcopy(backbone.tail).requires_grad_().train()
        return occnn.OCCNN(tail, (tail.widths or train.shape("trunk"))[-1], self.variant)

    def default_steps(self, steps_per_epoch: int) -> int:
        # Trained for long on few images, a tail maps everything onto the normal class.
        # A linear classifier needs that long all the same, to outgrow its random start.
        short = self.model.tail.widths and self.variant != "released"
        return self.tail_epochs * steps_per_epoch if short else self.steps

    def training_step(self, batch: Batch) -> Tensor:
        normal = self.model.embed(batch["trunk"])
        noise = self.sigma * torch.randn_like(normal)
        logits = self.model.classifier(torch.cat([normal, noise]))
        is_noise = torch.arange(len(logits), device=logits.device) >= len(normal)
        return F.cross_entropy(logits, is_noise.long())
