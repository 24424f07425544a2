from typing import TYPE_CHECKING, Annotated

import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.methods.base import Weight
from oneclass.methods.lightning import Batch, PixelMethod
from oneclass.models import capsnet


class CapsNet(PixelMethod):
    """The margin loss on the normal classes' labels, plus the decoder's squared error."""

    image_size: Annotated[int, Field(ge=capsnet.SMALLEST_IMAGE, le=128)]
    rounds: PositiveInt
    reconstruction_weight: NonNegativeFloat
    score: capsnet.Score
    alpha: Weight | None
    standardise: bool
    max_epochs: PositiveInt

    if TYPE_CHECKING:
        model: capsnet.CapsNet

    @property
    def standardises(self) -> bool:
        return self.standardise

    def remark(self, classes: int) -> str | None:
        if classes > 1:
            return None
        choice = "PP+RE uses RE alone (α = 1)" if self.alpha is None else "prefer method.score=re"
        return f"With one normal class every capsule is long, so PP says little: {choice}."

    def build(self, train: Features, backbone: Backbone) -> capsnet.CapsNet:
        labels = train["label"]
        even = 0.5 if len(labels.unique()) > 1 else 1.0
        alpha = even if self.alpha is None else self.alpha
        channels, classes = train.shape("pixels")[0], int(labels.max()) + 1
        return capsnet.CapsNet(channels, self.image_size, classes, self.rounds, self.score, alpha)

    def default_steps(self, steps_per_epoch: int) -> int:
        return min(self.steps, self.max_epochs * steps_per_epoch)

    def training_step(self, batch: Batch) -> Tensor:
        x, labels = batch["pixels"], batch["label"]
        capsules = self.model.capsules(x)
        lengths, present = capsules.norm(dim=2), F.one_hot(labels, self.model.classes)
        too_short, too_long = (0.9 - lengths).relu().square(), (lengths - 0.1).relu().square()
        margin = (present * too_short + 0.5 * (1 - present) * too_long).sum(1)
        error = (self.model.decode(capsules, labels) - x).square().flatten(1).sum(1)
        return (margin + self.reconstruction_weight * error).mean()
