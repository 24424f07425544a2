"""The method contract. A method's fields are its settings, as its YAML gives them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self, dataclass_transform

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from pytorch_lightning import LightningModule
from torch import Tensor

from oneclass import backbones, distributed
from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.models import Model
from oneclass.training import Training

Share = Annotated[float, Field(gt=0, le=1)]
Weight = Annotated[float, Field(ge=0, le=1)]
Batch = dict[str, Tensor]


@dataclass_transform(kw_only_default=True, eq_default=False)
class Method(LightningModule):
    closed_form: ClassVar[bool] = False  # if so, it is cheap to fit again, and gets cross-fitted

    def __init_subclass__(cls) -> None:
        dataclass(cls, eq=False, repr=False, kw_only=True)

    def __new__(cls, **_: Any) -> Self:
        method = super().__new__(cls)
        LightningModule.__init__(method)  # a dataclass's __init__ calls no other
        return method

    @property
    def reads(self) -> tuple[str, ...]:
        """The backbone outputs that it needs."""
        return ("embedding",)

    @property
    def standardises(self) -> bool:
        """Whether its model joins scores on a scale taken from held-out images."""
        return False

    def own_backbone(self) -> Backbone | None:
        """What takes the place of the configured backbone, if it learns from pixels."""
        return None

    def check_size(self, images: int) -> None:
        """Refuse more training images than it can hold, before any is read."""

    def remark(self, classes: int) -> str | None:
        """What the user should know about fitting it on so many normal classes."""
        return None

    def fit(self, train: Features, training: Training) -> Model:
        """`train` has the outputs in `reads`, and each image's class number as `label`."""
        raise NotImplementedError

    def fitted(self, train: Features, training: Training) -> Model:
        """Fit a fresh copy from the seed, so that no earlier target or fold leaves a trace."""
        with training.seeded():
            model = replace(self).fit(train, training)  # type: ignore[type-var]
        return model.to(training.settings.device).eval().requires_grad_(False)


class ClosedFormMethod(Method):
    closed_form = True

    def solve(self, train: Features, backbone: Backbone) -> Model:
        raise NotImplementedError

    def fit(self, train: Features, training: Training) -> Model:
        self.automatic_optimization = False
        self._problem = [train, training.backbone]
        training.solve(self)
        del self._problem
        return self._modules.pop("model")  # type: ignore[return-value]

    def train_dataloader(self) -> Iterator[int]:
        yield 0

    def training_step(self, _: int) -> None:
        self.model = self.solve(*self._problem)  # type: ignore[arg-type]

    def configure_optimizers(self) -> None:
        return None


class GradientMethod(Method):
    lr: PositiveFloat
    batch_size: PositiveInt
    steps: PositiveInt

    def build(self, train: Features, backbone: Backbone) -> Model:
        """The untrained model. It becomes `self.model`."""
        raise NotImplementedError

    def default_steps(self, steps_per_epoch: int) -> int:
        return self.steps

    def finish(self) -> Model:
        """The model to keep, once training is over."""
        return self.get_submodule("model")  # type: ignore[return-value]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr, fused=True)

    def fit(self, train: Features, training: Training) -> Model:
        self.training_set, self._seed = train, training.seed
        self.add_module("model", self.build(train, training.backbone))
        settings, per_epoch = training.settings, math.ceil(len(train) / self.batch_size)
        by_epochs = settings.max_epochs and settings.max_epochs * per_epoch
        self.total_steps = settings.max_steps or by_epochs or self.default_steps(per_epoch)
        training.descend(self, self.total_steps)
        self.to(settings.device).eval()
        distributed.copy_from_first(self.buffers())  # batch norm's statistics drift apart
        with torch.no_grad():
            model = self.finish()
        self._modules.clear()  # the Trainer's reference cycles must not keep the weights alive
        del self.training_set
        return model

    def train_dataloader(self) -> Iterator[Batch]:
        """Full batches from one shuffled epoch after another, each a function of its step.

        So a continued training sees the same batches, and DDP's processes split the very batch
        that a single process would have taken.
        """
        count, processes = len(self.training_set), distributed.world_size()
        size = max(min(self.batch_size, count), processes)
        epoch, skip = divmod(self.global_step * size, count)
        shuffles = (
            np.random.default_rng([self._seed, e]).permutation(count)
            for e in itertools.count(epoch)
        )
        order = itertools.islice(itertools.chain.from_iterable(shuffles), skip, None)
        while True:
            rows = np.fromiter(itertools.islice(order, size), np.int64)
            batch = self.training_set.subset(rows[distributed.rank() :: processes])
            yield {name: batch[name] for name in (*self.reads, "label")}


class PixelMethod(GradientMethod):
    """Learns from pixels at its own image size, and ignores the configured backbone."""

    image_size: backbones.ImageSize
    channels: backbones.Channels | None

    @property
    def reads(self) -> tuple[str, ...]:
        return ("pixels",)

    def own_backbone(self) -> Backbone:
        return backbones.pixels(self.image_size, self.channels)
