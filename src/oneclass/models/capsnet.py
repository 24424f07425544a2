"""Sabour's capsule network (2017), scored as by Li et al. (2020)."""

from collections.abc import Mapping
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneclass.models import difficulty
from oneclass.models.base import Details, Mixture
from oneclass.models.coders import normalised_error
from oneclass.runtime import hardware, kernels

Score = Literal["pp", "re", "pp_re"]
KERNEL, PRIMARY_DIM, CLASS_DIM = 9, 8, 16
SMALLEST_IMAGE = 2 * KERNEL - 1


def squash(s: Tensor, dim: int) -> Tensor:
    """Shrink vectors to a length below 1, keeping their direction."""
    squared = s.square().sum(dim, keepdim=True)
    return s * (squared / (1 + squared) / (squared + 1e-12).sqrt())


def _log(score: Tensor) -> Tensor:
    return score.clamp(min=1e-6).log()


class CapsNet(Mixture):
    """`pp` is 1 − the longest capsule's length, and `re` is ‖x − x′‖²/‖x‖.

    Capsule i stands for class i, so the longest one is the `label`. If `logarithmic`, `pp_re` joins
    the two scores' logarithms, so that the long tail of neither drowns the other. It can then
    take `re` `relative` to what is usual for so busy an image, or plain anomalies would pass.
    """

    reads = ("pixels",)
    parts = ("pp", "re")
    batch_size = 64
    classes: int
    rounds: int
    score: Score
    logarithmic: bool
    relative: bool

    def __init__(
        self,
        channels: int,
        size: int,
        classes: int,
        rounds: int,
        score: Score,
        alpha: float,
        logarithmic: bool = False,
        width: int = 256,
        relative: bool = False,
    ) -> None:
        shape = {"channels": channels, "size": size, "classes": classes, "width": width}
        joining = {"alpha": alpha, "logarithmic": logarithmic, "relative": relative}
        super().__init__(**shape, rounds=rounds, score=score, **joining)
        self.difficulty = difficulty.Difficulty() if relative else None
        self.grid = (size - SMALLEST_IMAGE) // 2 + 1
        capsules = self.grid**2 * width // PRIMARY_DIM
        self.conv = nn.Conv2d(channels, width, KERNEL)
        # Stored as (kernel, kernel, in, out), the order in which the fast convolution reads it.
        primary = nn.Conv2d(width, width, KERNEL)
        self.primary_weight = nn.Parameter(primary.weight.detach().permute(2, 3, 1, 0).contiguous())
        self.primary_bias = primary.get_parameter("bias")
        self.W = nn.Parameter(0.01 * torch.randn(classes, CLASS_DIM, PRIMARY_DIM, capsules))
        self.decoder = nn.Sequential(
            kernels.Linear(classes * CLASS_DIM, 512),
            nn.ReLU(),
            kernels.Linear(512, 1024),
            nn.ReLU(),
            kernels.Linear(1024, channels * size * size),
            nn.Sigmoid(),
            nn.Unflatten(1, (channels, size, size)),
        )

    def primary_capsules(self, x: Tensor) -> Tensor:
        """Compute (batch, 8, capsules). Elementwise work is fastest with the long axis last."""
        used = 2 * (self.grid - 1) + SMALLEST_IMAGE  # the stride never reaches an odd last row
        x = x[:, :, :used, :used]
        maps = self._by_winograd(x) if kernels.applies(x) else self._by_convolution(x)
        return squash(maps.reshape(x.shape[0], PRIMARY_DIM, -1), dim=1)

    def _by_winograd(self, x: Tensor) -> Tensor:
        windows = x.unfold(2, KERNEL, 1).unfold(3, KERNEL, 1).permute(2, 3, 0, 1, 4, 5)
        filters = self.conv.weight.flatten(1)
        hidden = kernels.linear(windows.reshape(-1, filters.shape[1]), filters, self.conv.bias)
        hidden = hidden.relu_().unflatten(0, windows.shape[:3])
        tile = -(-self.grid // -(-self.grid // 6))  # as even as can be, and at most 6
        weights = kernels.winograd_weights(self.primary_weight, tile, stride=2)
        maps = kernels.winograd_conv(hidden, weights, tile, KERNEL, stride=2)
        return (maps + self.primary_bias).permute(2, 3, 0, 1)

    def _by_convolution(self, x: Tensor) -> Tensor:
        low = self.training and x.is_cuda and hardware.uses_bfloat16(x.device)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=low):
            hidden = self.conv(x).relu().contiguous(memory_format=torch.channels_last)
            weight = self.primary_weight.permute(3, 2, 0, 1)
            return F.conv2d(hidden, weight, self.primary_bias, stride=2).to(x.dtype)

    def capsules(self, x: Tensor) -> Tensor:
        """Compute the (batch, classes, 16) capsules by routing, without building the votes W·u.

        Σᵢ cᵢⱼ Wᵢⱼ uᵢ weighs the inputs first, and the agreement vⱼ·Wᵢⱼuᵢ is uᵢ·(Wᵢⱼᵀ vⱼ).
        """
        u = self.primary_capsules(x)
        W = self.W.flatten(2)
        uniform = kernels.linear(u.flatten(1), W.flatten(0, 1)) / self.classes
        v = squash(uniform.unflatten(1, (self.classes, CLASS_DIM)).transpose(0, 1), dim=2)
        # The logits are linear in v, so adding up the v's of all rounds adds up the logits.
        total = v
        for _ in range(self.rounds - 1):
            logits = ((total @ W).unflatten(2, u.shape[1:]) * u).sum(2, keepdim=True)
            v = squash((logits.softmax(0) * u).flatten(2) @ W.mT, dim=2)
            total = total + v
        return v.transpose(0, 1)

    def mask(self, chosen: Tensor) -> Tensor:
        """Mark each image's chosen capsule. A number that is no class marks none."""
        return chosen[:, None] == torch.arange(self.classes, device=chosen.device)

    def decode(self, capsules: Tensor, chosen: Tensor) -> Tensor:
        """Rebuild each image from its chosen capsule alone."""
        return self.decoder((capsules * self.mask(chosen)[..., None]).flatten(1))

    def measure(self, *inputs: Tensor) -> Details:
        (x,) = inputs
        capsules = self.capsules(x)
        longest, chosen = capsules.norm(dim=2).max(1)
        rebuilt = self.decode(capsules, chosen)
        error = normalised_error(x, rebuilt)
        found = {"pp": 1 - longest, "re": error, "label": chosen, "reconstruction": rebuilt}
        return found | ({"traits": difficulty.traits(x)} if self.difficulty else {})

    def standardise_on(self, held_out: Mapping[str, Tensor]) -> None:
        if self.difficulty:
            self.difficulty.fit(held_out["traits"], _log(held_out["re"]))
        super().standardise_on(held_out)

    def _stacked(self, measured: Mapping[str, Tensor]) -> Tensor:
        if not self.logarithmic:
            return super()._stacked(measured)
        usual = self.difficulty(measured["traits"]) if self.difficulty else 0
        return torch.stack([_log(measured["pp"]), _log(measured["re"]) - usual], 1)

    def join(self, measured: Mapping[str, Tensor]) -> Details:
        joined = {"pp_re": self.mix(measured, self.alpha)}
        return joined | {"score": {**measured, **joined}[self.score]}
