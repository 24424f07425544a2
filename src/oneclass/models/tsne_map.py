"""AnoDM (Li et al., 2020): reconstruction error, and isolation in a t-SNE map of the codes."""

import math

import torch
from torch import Tensor

from oneclass.models.autoencoders import VAE
from oneclass.models.base import Details, Mixture, Model
from oneclass.models.coders import normalised_error


class FixedMap(Model):
    """Places each new code where its own t-SNE loss is least. The map's points never move."""

    exportable = False
    codes: Tensor
    points: Tensor
    k: int

    def __init__(self, codes: Tensor, points: Tensor, k: int) -> None:
        super().__init__(codes=codes, points=points, k=k)

    def place(self, codes: Tensor, perplexity: float = 5, steps: int = 30) -> Tensor:
        # In float64, so that the descent doesn't magnify rounding that depends on the batch.
        points = self.points.double()
        count = min(int(3 * perplexity), len(points))
        distances, nearest = torch.cdist(codes.double(), self.codes.double()).topk(
            count, largest=False
        )
        p = _affinities(distances.square(), min(perplexity, count / 3))[..., None]
        neighbours = points[nearest]
        y = neighbours[:, 0]
        for _ in range(steps):
            # The fixed point of the gradient Σ (p − q)·w·(y − yⱼ), with w = 1/(1 + ‖y − yⱼ‖²).
            pull = p / (1 + (y[:, None] - neighbours).square().sum(2, keepdim=True))
            w = torch.cdist(y, points).square_().add_(1).reciprocal_()
            push = w.square() / w.sum(1, keepdim=True)
            repulsion = push.sum(1, keepdim=True) * y - push @ points
            y = (y + ((pull * neighbours).sum(1) + repulsion) / pull.sum(1)) / 2
        return y

    def forward(self, codes: Tensor) -> Tensor:
        distances = torch.cdist(self.place(codes), self.points.double())
        return distances.topk(self.k, largest=False).values.mean(1).float()


def _affinities(squared: Tensor, perplexity: float) -> Tensor:
    """Compute Gaussian weights per row, at the width that gives this perplexity."""
    squared = squared - squared[:, :1]
    low, high = torch.full_like(squared[:, :1], -30), torch.full_like(squared[:, :1], 30)
    for _ in range(40):
        middle = (low + high) / 2
        p = (-squared * middle.exp()).softmax(1)
        too_flat = torch.special.entr(p).sum(1, keepdim=True) > math.log(perplexity)
        low, high = torch.where(too_flat, middle, low), torch.where(too_flat, high, middle)
    return p


class AnoDM(Mixture):
    reads = ("pixels",)
    parts = ("map", "re")
    vae: VAE
    map: FixedMap

    def __init__(self, vae: VAE, map: FixedMap, alpha: float) -> None:
        super().__init__(vae=vae, map=map, alpha=alpha)

    def measure(self, *inputs: Tensor) -> Details:
        (x,) = inputs
        codes = self.vae.embed(x)
        rebuilt = self.vae.decoder(codes).sigmoid()
        return {
            "map": self.map(codes),
            "re": normalised_error(x, rebuilt),
            "reconstruction": rebuilt,
        }
