"""Dinomaly's bottleneck and decoder, which rebuild a frozen network's patch features."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneclass.models.base import Details, Model
from oneclass.models.smoothing import Smoothing, as_heatmap
from oneclass.runtime.kernels import Linear
from oneclass.runtime.resampling import resized

_HEAD_WIDTH, _EPSILON = 64, 1e-8


def targets_of(maps: Sequence[Tensor]) -> list[Tensor]:
    """Turn (batch, rows, columns, dim) maps into the tokens to be rebuilt, all of one shape.

    Maps that differ in shape, as a convolutional network's do, become one on the coarsest grid.
    """
    maps = [x.float() for x in maps]
    if any(x.shape[1:] != maps[0].shape[1:] for x in maps):
        size = min(x.shape[1:3] for x in maps)
        joined = torch.cat([resized(x.permute(0, 3, 1, 2), size) for x in maps], 1)
        maps = [joined.permute(0, 2, 3, 1)]
    return [x.flatten(1, 2) for x in maps]


class _LinearAttention(nn.Module):
    """Attention with the kernel elu + 1. It can't focus, and so can't copy a patch through."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.proj = Linear(width, 3 * width), Linear(width, width)
        self.heads = width // _HEAD_WIDTH if width % _HEAD_WIDTH == 0 else 1

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        q, k = F.elu(q) + 1, F.elu(k) + 1
        mixed = q @ (k.mT @ v) / (q * k.sum(2, keepdim=True)).sum(3, keepdim=True)
        return self.proj(mixed.transpose(1, 2).flatten(2))


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.attn = nn.LayerNorm(width, _EPSILON), _LinearAttention(width)
        self.norm2 = nn.LayerNorm(width, _EPSILON)
        self.mlp = nn.Sequential(Linear(width, 4 * width), nn.GELU(), Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class FeatureDecoder(Model):
    """Each patch's cosine distance to its reconstruction. The score is the mean of the worst."""

    batch_size = 8
    smoothing: Smoothing
    worst_share: float

    def __init__(
        self,
        reads: Sequence[str],
        width: int,
        depth: int,
        dropout: float,
        smoothing: Smoothing,
        worst_share: float,
    ) -> None:
        shape = {"width": width, "depth": depth, "dropout": dropout}
        super().__init__(reads=tuple(reads), smoothing=smoothing, worst_share=worst_share, **shape)
        self.bottleneck = nn.Sequential(
            *(nn.Dropout(dropout), Linear(width, 4 * width), nn.GELU()),
            *(nn.Dropout(dropout), Linear(4 * width, width), nn.Dropout(dropout)),
        )
        self.blocks = nn.ModuleList(_Block(width) for _ in range(depth))

    def rebuild(self, targets: Sequence[Tensor]) -> list[Tensor]:
        """Rebuild each target as the mean of a run of blocks. The last run gives the first."""
        x, outputs = self.bottleneck(torch.stack(list(targets)).mean(0)), []
        for block in self.blocks:
            outputs.append(x := block(x))
        ends = [len(outputs) * index // len(targets) for index in range(len(targets), -1, -1)]
        return [torch.stack(outputs[a:b]).mean(0) for b, a in pairwise(ends)]

    def details(self, *inputs: Tensor) -> Details:
        targets = targets_of(inputs)
        pairs = zip(targets, self.rebuild(targets), strict=True)
        distances = 1 - torch.stack([F.cosine_similarity(*pair, dim=2) for pair in pairs]).mean(0)
        smooth = self.smoothing(distances.unflatten(1, (math.isqrt(distances.shape[1]), -1)))
        worst = max(int(self.worst_share * smooth.shape[1] * smooth.shape[2]), 1)
        score = smooth.flatten(1).topk(worst).values.mean(1)
        return {"score": score, "heatmap": as_heatmap(smooth)}

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.details(*inputs)["score"]
