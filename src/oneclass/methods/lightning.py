"""Base classes for the methods that are trained by gradient, as LightningModules."""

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
from oneclass.methods.base import Method
from oneclass.methods.context import Training
from oneclass.models import Model
from oneclass.runtime import distributed

Batch = dict[str, Tensor]


class LightningMethod(Method, LightningModule):
    def __new__(cls, **_: Any) -> Self:
        method = super().__new__(cls)
        LightningModule.__init__(method)  # a dataclass's __init__ calls no other
        return method


class GradientMethod(LightningMethod):
    """A method trained by gradient. A subclass writes `build` and `training_step`."""

    lr: PositiveFloat
    batch_size: PositiveInt
    steps: PositiveInt

    def build(self, train: Features, backbone: Backbone) -> Model:
        """Build the untrained model. It becomes `self.model`."""
        raise NotImplementedError

    def default_steps(self, steps_per_epoch: int) -> int:
        return self.steps

    def augmented(self, batch: Batch, generator: torch.Generator) -> Batch:
        """Change a batch before it is trained on. It is still on the CPU, as `generator` is."""
        return batch

    def finish(self) -> Model:
        """Return the model to keep, once training is over."""
        return self.get_submodule("model")  # type: ignore[return-value]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr, fused=True)

    def fit(self, train: Features, training: Training) -> Model:
        self.training_set, self._seed = train, training.seed
        self.add_module("model", self.build(train, training.backbone))
        settings, per_epoch = training.settings, math.ceil(len(train) / self.batch_size)
        by_epochs = settings.max_epochs and settings.max_epochs * per_epoch
        self.total_steps = settings.max_steps or by_epochs or self.default_steps(per_epoch)
        loop.train(self, training, self.total_steps)
        self.to(settings.device).eval()
        distributed.copy_from_first(self.buffers())  # batch norm's statistics drift apart
        with torch.no_grad():
            model = self.finish()
        self._modules.clear()  # the Trainer's reference cycles must not keep the weights alive
        del self.training_set
        return model

    def train_dataloader(self) -> Iterator[Batch]:
        """Yield full batches from one shuffled epoch after another, each decided by its step.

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
        for step in itertools.count(self.global_step):
            rows = self.training_set.subset(np.fromiter(itertools.islice(order, size), np.int64))
            generator = torch.Generator().manual_seed(hash((self._seed, step)) % 2**32)
            batch = self.augmented({name: rows[name] for name in (*self.reads, "label")}, generator)
            yield {name: x[distributed.rank() :: processes] for name, x in batch.items()}


class PixelMethod(GradientMethod):
    """Learns from pixels at its own image size, and ignores the configured backbone."""

    image_size: backbones.ImageSize
    channels: backbones.Channels | None

    @property
    def reads(self) -> tuple[str, ...]:
        return ("pixels",)

    def own_backbone(self) -> Backbone:
        return backbones.pixels(self.image_size, self.channels)
