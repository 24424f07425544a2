"""Tell the patches that show something from those of empty background."""

import torch
import torch.nn.functional as F
from torch import Tensor

_STEPS = 16  # per grey level
_FAINT = 2 * _STEPS  # a contrast that a camera's noise has
_SHARE_OF_STRONG = 0.15  # of an image's strong contrasts, below which a patch counts as empty


def contrast(pixels: Tensor, patch: int) -> Tensor:
    """Measure each patch's variation, plus a quarter of its difference from the median colour.

    It counts in integers, so that rounding can't make another device choose other patches.
    """
    levels = (pixels * 255).round().unflatten(3, (-1, patch)).unflatten(2, (-1, patch))
    # These sums are below 2²⁴, and so exact.
    total, squares = levels.sum((3, 5)).long(), levels.square().sum((3, 5)).long()
    cells = total.shape[2] * total.shape[3]
    median = total.flatten(2).topk(cells // 2 + 1).values[..., -1, None, None]
    variation, difference = squares * patch**2 - total * total, (total - median) * (total - median)

    def root_mean(squared: Tensor) -> Tensor:
        mean = squared.sum(1).double() / squared.shape[1]
        return (mean.sqrt() * _STEPS / patch**2).round().long()

    return root_mean(variation) + root_mean(difference) // 4


def busy_shares(pixels: Tensor, patch: int) -> Tensor:
    """Return the share of each image's patches that are not empty."""
    own = contrast(pixels, patch).flatten(1).float()
    strong = own.quantile(0.98, dim=1, keepdim=True)
    return (own > (_SHARE_OF_STRONG * strong).clamp(min=_FAINT)).float().mean(1)


def busiest(pixels: Tensor, patch: int, count: int, order: Tensor) -> Tensor:
    """Choose each image's busiest patches and their surroundings, as (batch, count) indices.

    `order` lists all indices. The chosen ones keep that order, and it settles ties.
    """
    own = contrast(pixels, patch)
    rows, columns = own.shape[1:]
    padded = F.pad(own, (1, 1, 1, 1))
    around = torch.stack(
        [padded[:, y : y + rows, x : x + columns] for y in range(3) for x in range(3)]
    )
    interest = (18 * own + 2 * around.sum(0) + 9 * around.amax(0)).flatten(1)[:, order]
    ranks = torch.arange(len(order), device=order.device)
    chosen = (interest * len(order) - ranks).topk(count).indices
    return order[chosen.sort().values]
