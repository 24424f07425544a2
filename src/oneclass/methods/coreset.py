"""Choose the points that cover all others best, by the greedy k-centre rule."""

import numpy as np
import torch
from torch import Tensor

from oneclass.runtime import progress
from oneclass.runtime.kernels import linear

_CANDIDATES = 1024
_CHUNK = 2**19  # distances at once, which a CPU's cache holds


def farthest_first(points: Tensor, count: int) -> Tensor:
    """Return `count` indices: the first point's, then each time the one farthest from all chosen.

    The plain rule reads every point once for each choice. Distances only shrink, so here choices
    are made among the farthest few for as long as no other can be farther, and one matrix product
    then brings all the others up to date. The result is the same.
    """
    points = points - points.mean(0)  # smaller products round less
    halves = points.square().sum(1) / 2
    gaps = torch.full_like(halves, torch.inf)  # half the squared distance to the nearest chosen
    chosen = [torch.zeros(1, dtype=torch.long, device=points.device)]
    left = count - 1
    with progress.bar("Coreset", left, "patch") as bar:
        while left:
            gaps = gaps.minimum(_gaps_to(chosen[-1], points, halves))
            gaps[chosen[-1]] = -torch.inf
            farthest, candidates = gaps.topk(min(_CANDIDATES, len(points)))
            own, own_halves = points[candidates], halves[candidates]
            between = linear(-own, own, own_halves).add_(own_halves[:, None])
            chosen.append(candidates[_choose(farthest.cpu().numpy(), between.cpu().numpy(), left)])
            left -= len(chosen[-1])
            bar.update(len(chosen[-1]))
    return torch.cat(chosen)


def _gaps_to(centres: Tensor, points: Tensor, halves: Tensor) -> Tensor:
    """Compute half of each point's squared distance to the nearest of the indexed `centres`."""
    weight, bias = -points[centres], halves[centres]
    rows = (_CHUNK if points.is_cpu else 256 * _CHUNK) // len(centres)
    return halves + torch.cat([linear(part, weight, bias).amin(1) for part in points.split(rows)])


def _choose(gaps: np.ndarray, between: np.ndarray, most: int) -> list[int]:
    """Apply the plain rule to the candidates, farthest first, until another might beat them."""
    bound = gaps[-1]
    chosen: list[int] = []
    while len(chosen) < most and gaps[best := int(gaps.argmax())] >= bound:
        chosen.append(best)
        np.minimum(gaps, between[best], out=gaps)
        gaps[best] = -np.inf
    return chosen
