"""Methods that are LightningModules: all those of the two papers."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from pytorch_lightning import LightningModule
from torch import Tensor

from oneclass import backbones
from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.methods import loop
from oneclass.methods.base import ClosedFormMethod, Method
from oneclass.methods.context import Training
from oneclass.models import Model
from oneclass.runtime import distributed

Batch = dict[str, Tensor]


class LightningMethod(Method, LightningModule):
    def __new__(cls, **_: Any) -> Self:
        method = super().__new__(cls)
        LightningModule.__init__(method)  # a dataclass's __init__ calls no other
        return method


class Baseline(LightningMethod, ClosedFormMethod):
    """Solved in one step of the Trainer that trains the methods it is compared with."""

    def fit(self, train: Features, training: Training) -> Model:
        self.automatic_optimization = False
        self._problem = [train, training.backbone]
        loop.solve(self)
        del self._problem
        return self._modules.pop("model")  # type: ignore[return-value]

    def train_dataloader(self) -> Iterator[int]:
        yield 0

    def training_step(self, _: int) -> None:
        self.model = self.solve(*self._problem)  # type: ignore[arg-type]

    def configure_optimizers(self) -> None:
        return None


class GradientMethod(LightningMethod):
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
        loop.descend(self, training, self.total_steps)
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
