"""Train a capsule network on the normal classes, and on outliers made from them."""

import math
from typing import TYPE_CHECKING, Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.methods.base import Weight
from oneclass.methods.lightning import Batch, PixelMethod
from oneclass.models import capsnet

_NO_CLASS = -1
_WARM_UP, _COOL_DOWN = 0.05, 0.6  # shares of the steps
_DECODER_GAIN = 8
_FURTHEST_SEAM, _SEAM_WIDTH = 1 / 8, 2  # from the centre, as a share of the side; in pixels


def spliced(first: Tensor, second: Tensor, generator: torch.Generator) -> Tensor:
    """Join about half of each square image to the rest of its partner, along a random line."""
    size = first.shape[-1]
    turn, offset = 2 * torch.rand(2, len(first), 1, 1, 1, generator=generator) - 1
    axis = torch.arange(size) - (size - 1) / 2
    across = axis[:, None] * (math.pi * turn).cos() + axis * (math.pi * turn).sin()
    from_seam = across + offset * _FURTHEST_SEAM * size
    return first.lerp(second, (from_seam / _SEAM_WIDTH + 0.5).clamp(0, 1))


class CapsNet(PixelMethod):
    """The margin loss on the normal classes' labels, plus the decoder's squared error."""

    image_size: Annotated[int, Field(ge=capsnet.SMALLEST_IMAGE, le=128)]
    width: Annotated[int, Field(gt=0, multiple_of=capsnet.PRIMARY_DIM)]
    rounds: PositiveInt
    reconstruction_weight: NonNegativeFloat
    outlier_share: Annotated[float, Field(ge=0, le=0.5)]
    decoder_lr: PositiveFloat
    anneal: bool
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
        several = len(labels.unique()) > 1
        alpha = (0.5 if several else 1.0) if self.alpha is None else self.alpha
        channels, classes = train.shape("pixels")[0], int(labels.max()) + 1
        shape = channels, self.image_size, classes, self.rounds
        # With one class, being busier than it is often all that gives an anomaly away.
        relative = self.standardise and several
        model = capsnet.CapsNet(*shape, self.score, alpha, self.standardise, self.width, relative)
        # The decoder sees one short vector among zeros. As PyTorch initialises it, it would spend
        # hundreds of steps on growing its first weights and on learning the mean image.
        sample = train.subset(slice(None, None, -(-len(train) // 1000)))["pixels"]
        with torch.no_grad():
            model.decoder.get_parameter("0.weight").mul_(_DECODER_GAIN)
            model.decoder.get_parameter("4.bias").copy_(sample.mean(0).flatten().logit(eps=0.02))
        return model

    def default_steps(self, steps_per_epoch: int) -> int:
        return min(self.steps, self.max_epochs * steps_per_epoch)

    def configure_optimizers(self) -> Any:
        named, steps = self.model.named_parameters(), self.total_steps
        encoder = [p for name, p in named if not name.startswith("decoder.")]
        optimizer = torch.optim.Adam(encoder, self.lr, fused=True)
        decoder = self.model.decoder.parameters()
        optimizer.add_param_group({"params": decoder, "lr": self.decoder_lr})
        if not self.anneal:
            return optimizer
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda step: min((step + 1) / _WARM_UP / steps, 1, (1 - step / steps) / _COOL_DOWN),
        )
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def augmented(self, batch: Batch, generator: torch.Generator) -> Batch:
        """Splice a share of the images with one of another class. No capsule should claim those."""
        x, labels = batch["pixels"].clone(), batch["label"].clone()
        count = int(self.outlier_share * len(x))
        differs = labels[:, None] != labels
        if not (count and differs.any()):  # two halves of one class may well be normal
            return batch
        partners = torch.multinomial(differs[:count].float(), 1, generator=generator)[:, 0]
        x[:count] = spliced(x[:count], x[partners], generator)
        labels[:count] = _NO_CLASS
        return {"pixels": x, "label": labels}

    def training_step(self, batch: Batch) -> Tensor:
        x, labels = batch["pixels"], batch["label"]
        capsules = self.model.capsules(x)
        lengths, present = capsules.norm(dim=2), self.model.mask(labels)
        too_short, too_long = (0.9 - lengths).relu().square(), (lengths - 0.1).relu().square()
        margin = torch.where(present, too_short, 0.5 * too_long).sum(1)
        error = (self.model.decode(capsules, labels) - x).square().flatten(1).sum(1)
        return (margin + self.reconstruction_weight * error * (labels != _NO_CLASS)).mean()
