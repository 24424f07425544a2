"""A threshold from the scores of normal images that the model did not fit."""

import math
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from oneclass.errors import OneClassError
from oneclass.models.shallow import squared_distances

_MOST_COPIES = 10


def _exact(rate: float) -> Fraction:
    return Fraction(rate).limit_denominator(10**9)  # 20 × 0.05 must be 1, not a hair off it


def images_needed(rate: float) -> int:
    return math.ceil(1 / _exact(rate)) - 1


def check_rate(rate: float) -> None:
    if not (isinstance(rate, Real) and 1e-9 <= rate < 1):
        raise OneClassError(
            f"The false-alarm rate must lie between 0 and 1, not {rate!r}. For 5%, give 0.05."
        )


@dataclass(frozen=True)
class Calibration:
    """A new normal image is as likely to take any rank among these scores as any other."""

    scores: np.ndarray  # ascending
    asked_rate: float

    @property
    def false_alarm_rate(self) -> float:
        """The rate asked for, or the lowest that so few images support."""
        return max(self.asked_rate, 1 / (len(self.scores) + 1))

    @property
    def threshold(self) -> float:
        rank = math.ceil((len(self.scores) + 1) * (1 - _exact(self.asked_rate)))
        return float(self.scores[min(rank, len(self.scores)) - 1])

    def __str__(self) -> str:
        rate = self.false_alarm_rate
        return f"The threshold, {self.threshold:.4f}, flags about {rate:.1%} of good images."

    def shortfall(self) -> str | None:
        """What to tell the user, if the rate asked for is out of reach."""
        if len(self.scores) >= (needed := images_needed(self.asked_rate)):
            return None
        return (
            f"{len(self.scores)} calibration images support a false-alarm rate of "
            f"{self.false_alarm_rate:.1%}, not {100 * self.asked_rate:g}%, which needs {needed}. "
            "Add good images and fit again."
        )

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        """The share of normal images that score at least as high."""
        higher = len(self.scores) - np.searchsorted(self.scores, scores, side="left")
        return (1 + higher) / (len(self.scores) + 1)


def distinct(thumbnails: Tensor) -> np.ndarray:
    """The first of each set of images whose pixels are the same."""
    return np.sort(np.unique(thumbnails.numpy(), axis=0, return_index=True)[1])


def copy_groups(thumbnails: Tensor) -> np.ndarray:
    """For each image, the first of those that are copies of it, such as re-saved or resized.

    Copies are a few grey levels apart, and far closer than their other neighbours. So are the
    frames of one product among several before a fixed camera; only their number tells them apart.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, pixels = thumbnails.shape
    k = min(_MOST_COPIES, count // 2) + 1
    pairs = []
    for start in range(0, count, 512):
        squared = squared_distances(thumbnails[start : start + 512], thumbnails)
        near, index = squared.topk(k, largest=False)
        levels = (near / pixels).sqrt() * 255
        rows, columns = ((levels < 6) & (levels < 0.15 * levels[:, -1:])).nonzero(as_tuple=True)
        pairs.append(torch.stack([rows + start, index[rows, columns]]))
    links = torch.cat(pairs, dim=1).numpy()
    graph = coo_array((np.ones(links.shape[1]), tuple(links)), shape=(count, count))
    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]
