"""PatchCore's patch features, and their distances to a bank of normal ones."""

from collections.abc import Sequence
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from oneclass.models.base import Details, Model
from oneclass.models.smoothing import Smoothing, as_heatmap
from oneclass.runtime.kernels import linear

_BANK_CHUNK = 512  # products are reduced while they are still in the CPU's cache


def pooled(x: Tensor) -> Tensor:
    """Average each patch of (batch, rows, columns, dim) with its eight neighbours."""
    return F.avg_pool2d(x.float().permute(0, 3, 1, 2), 3, 1, 1).permute(0, 2, 3, 1)


def on_finest_grid(maps: Sequence[Tensor]) -> list[Tensor]:
    """Enlarge (batch, rows, columns, dim) maps to the grid of the largest."""
    size = max(x.shape[1:3] for x in maps)

    def enlarged(x: Tensor) -> Tensor:
        return F.interpolate(x.permute(0, 3, 1, 2), size, mode="bilinear").permute(0, 2, 3, 1)

    return [x if x.shape[1:3] == size else enlarged(x) for x in maps]


def patches_of(maps: Sequence[Tensor]) -> Tensor:
    """Join pooled maps into one row for each patch, as (batch, rows, columns, dim)."""
    return torch.cat(on_finest_grid(maps), 3)


def products(maps: Sequence[Tensor], rows: Tensor) -> Tensor:
    """Compute `patches_of(maps) @ rows.T`.

    Enlarging is linear, so each map is multiplied on its own grid. That can halve the work.
    """
    pieces = rows.split([x.shape[3] for x in maps], 1)
    own = [linear(x, piece.contiguous()) for x, piece in zip(maps, pieces, strict=True)]
    return reduce(Tensor.add_, on_finest_grid(own))


class CoresetBank(Model):
    """The largest distance of a patch to the bank, weighted by how sparse the bank is there.

    With x the worst patch and m its nearest in the bank, the score is
    (1 − exp‖x − m‖ / Σ exp‖x − n‖)·‖x − m‖, over the `neighbours` n of m, itself included.
    """

    batch_size = 4
    bank: Tensor
    smoothing: Smoothing
    neighbours: int

    def __init__(
        self, reads: Sequence[str], bank: Tensor, smoothing: Smoothing, neighbours: int
    ) -> None:
        super().__init__(reads=tuple(reads), bank=bank, smoothing=smoothing, neighbours=neighbours)

    def details(self, *inputs: Tensor) -> Details:
        maps = [pooled(x) for x in inputs]
        patches = patches_of(maps)
        # ‖x − m‖² = ‖x‖² − 2(x·m − ‖m‖²/2), so the nearest m has the largest bracket.
        halves = torch.linalg.vector_norm(self.bank, dim=1).square() / 2
        chunks = zip(self.bank.split(_BANK_CHUNK), halves.split(_BANK_CHUNK), strict=True)
        best = reduce(torch.maximum, (products(maps, m).sub_(h).amax(3) for m, h in chunks))
        distances = (patches.square().sum(3) - 2 * best).clamp(min=0).sqrt()
        place = distances.flatten(1).argmax(1)[:, None, None]
        worst = patches.flatten(1, 2).gather(1, place.expand(-1, 1, patches.shape[3]))[:, 0]
        heatmap = as_heatmap(self.smoothing(distances))
        return {"score": self._weighted_distance(worst, halves), "heatmap": heatmap}

    def _weighted_distance(self, worst: Tensor, halves: Tensor) -> Tensor:
        nearest = self.bank[(worst @ self.bank.T - halves).argmax(1)]
        distance = (worst - nearest).norm(dim=1)
        if self.neighbours == 1:
            return distance
        around = self.bank[(nearest @ self.bank.T - halves).topk(self.neighbours).indices]
        others = (worst[:, None] - around).norm(dim=2)
        return (1 - (distance - others.logsumexp(1)).exp()) * distance

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.details(*inputs)["score"]
