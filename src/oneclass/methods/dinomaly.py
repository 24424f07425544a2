"""Dinomaly (Guo et al., 2025)."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from oneclass.backbones import Backbone
from oneclass.backbones.maps import Layer
from oneclass.errors import OneClassError
from oneclass.features import Features
from oneclass.methods.base import Share, Weight
from oneclass.methods.layered import LayeredMethod, stages_of
from oneclass.methods.lightning import Batch, GradientMethod
from oneclass.methods.stable_adamw import StableAdamW
from oneclass.models.dinomaly import FeatureDecoder, targets_of
from oneclass.models.smoothing import Smoothing
from oneclass.runtime import progress

_GROUPS = ((2, 3, 4, 5), (6, 7, 8, 9))  # of 12 blocks, counted from 0
_WARM_UP, _MINING_RAMP = 100, 1000  # steps, but at most a tenth and a fifth of a short schedule
_EASY_WEIGHT, _LAST_RATE, _LARGEST_GRADIENT = 0.1, 0.1, 0.1
_LONG_ON_A_CPU = 1000  # steps
_MAP_SIDE, _BLUR_RADIUS = 256, 2


class Dinomaly(LayeredMethod, GradientMethod):
    """Learns to rebuild normal patch features through dropout, and fails to on anomalous ones."""

    depth: PositiveInt
    dropout: Annotated[float, Field(ge=0, lt=1)]
    easy_share: Weight
    worst_share: Share
    weight_decay: NonNegativeFloat

    if TYPE_CHECKING:
        model: FeatureDecoder

    def default_layers(self, backbone: Backbone) -> Sequence[Layer]:
        stages = stages_of(backbone)
        if len(stages) < 12 or len({stride for _, stride in stages}) > 1:  # no plain transformer
            return backbone.spec.patch_layers
        return [tuple(stages[i * len(stages) // 12][0] for i in group) for group in _GROUPS]

    def build(self, train: Features, backbone: Backbone) -> FeatureDecoder:
        targets = targets_of([train.subset(slice(1))[name] for name in self.reads])
        if self.depth < len(targets):
            raise OneClassError(
                f"Each of {len(targets)} groups of layers needs a block. Raise method.depth."
            )
        _, tokens, width = targets[0].shape
        smoothing = Smoothing.between(math.isqrt(tokens), _MAP_SIDE, radius=_BLUR_RADIUS)
        shape = width, self.depth, self.dropout
        model = FeatureDecoder(self.reads, *shape, smoothing, self.worst_share)
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.01, a=-0.03, b=0.03)
                nn.init.zeros_(layer.bias)
        return model

    def on_train_start(self) -> None:
        if self.device.type == "cpu" and self.total_steps > _LONG_ON_A_CPU:
            progress.say(
                f"Dinomaly's {self.total_steps} steps are meant for a GPU. For a CPU, see the "
                "short schedule in docs/methods.md."
            )

    def training_step(self, batch: Batch) -> Tensor:
        targets = targets_of([batch[name] for name in self.reads])
        ramp = min(self.global_step / min(_MINING_RAMP, self.total_steps / 5), 1)
        pairs = zip(targets, self.model.rebuild(targets), strict=True)
        return torch.stack([cosine_loss(*pair, ramp * self.easy_share) for pair in pairs]).mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return StableAdamW(self.parameters(), self.lr, self.weight_decay)

    def on_train_batch_start(self, *_: Any) -> None:
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.lr * rate_at(self.global_step, self.total_steps)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        nn.utils.clip_grad_norm_(self.parameters(), _LARGEST_GRADIENT)


def rate_at(step: int, steps: int) -> float:
    """Compute the share of the full learning rate: a linear rise, then half a cosine to a tenth."""
    warm_up = min(_WARM_UP, steps // 10)
    if step < warm_up:
        return (step + 1) / warm_up
    fall = (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2
    return _LAST_RATE + (1 - _LAST_RATE) * fall


def cosine_loss(target: Tensor, rebuilt: Tensor, easy_share: float) -> Tensor:
    """Compute 1 − cos between whole images' features, with less gradient for the easy patches."""
    errors = 1 - F.cosine_similarity(target, rebuilt.detach(), dim=2)
    hard = errors.flatten().topk(max(int(errors.numel() * (1 - easy_share)), 1)).values
    weights = torch.where(errors < hard[-1], _EASY_WEIGHT, 1)[..., None]
    rebuilt = rebuilt.detach().lerp(rebuilt, weights)  # the same value, with a scaled gradient
    return 1 - F.cosine_similarity(target.flatten(1), rebuilt.flatten(1)).mean()
