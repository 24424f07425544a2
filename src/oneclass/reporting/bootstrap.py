"""Estimate a confidence interval for a mean AUROC, over test images."""

import csv
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np

from oneclass.errors import OneClassError, first_line
from oneclass.reporting.tables import spreadsheet_text

_DRAWS = 400


def weighted_auroc(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute one AUROC per column of `weights`. A tie counts half."""
    normal, anomalous = np.flatnonzero(labels == 0), np.flatnonzero(labels == 1)
    normal = normal[np.argsort(scores[normal])]
    running = np.zeros((len(normal) + 1, weights.shape[1]), np.float32)
    np.cumsum(weights[normal], axis=0, dtype=np.float32, out=running[1:])
    ascending, sought = scores[normal], scores[anomalous]
    left, right = ascending.searchsorted(sought, "left"), ascending.searchsorted(sought, "right")
    below = running[left] + running[right]
    theirs = weights[anomalous].astype(np.float32)
    return (below * theirs).sum(0) / (2 * running[-1] * theirs.sum(0))


class Intervals:
    """Computes 95% intervals by the Bayesian bootstrap, reading each `scores.csv` once."""

    def __init__(self) -> None:
        self._read = lru_cache(maxsize=64)(_read)

    def of(self, tests: Sequence[tuple[Path, str]], column: str) -> tuple[float, float]:
        """Compute the interval of the mean AUROC over these pairs of a file and a target.

        An image has one weight per draw in every run and target that it is in. Drawn apart, runs
        that share their test images would pass for fresh evidence.
        """
        numbers: dict[str, int] = {}
        found = []
        for path, target in tests:
            with _as_written(path):
                images, columns = self._read(path)[_as_in_csv(target)]
                rows = [numbers.setdefault(image, len(numbers)) for image in images]
                found.append((columns[column], columns["label"], rows))
        weights = np.random.default_rng(0).standard_exponential((len(numbers), _DRAWS), np.float32)
        draws = [weighted_auroc(scores, labels, weights[rows]) for scores, labels, rows in found]
        low, high = np.quantile(np.mean(draws, axis=0), [0.025, 0.975]).clip(max=1)
        return float(low), float(high)


def _as_in_csv(target: str) -> str:
    return spreadsheet_text(target).encode(errors="backslashreplace").decode()


def _read(path: Path) -> dict[str, tuple[list[str], dict[str, np.ndarray]]]:
    """Read each target's image names and numeric columns."""
    rows: dict[str, list[dict[str, str]]] = defaultdict(list)
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            rows[row.pop("target")].append(row)
    return {
        target: (
            [sys.intern(row.pop("image")) for row in own],
            {name: np.array([float(row[name]) for row in own]) for name in own[0]},
        )
        for target, own in rows.items()
    }


@contextmanager
def _as_written(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError, TypeError, csv.Error) as error:
        raise OneClassError(
            f"{path} is not as the run wrote it ({first_line(error)}). "
            "Delete it and run the same command again to restore it."
        ) from error
