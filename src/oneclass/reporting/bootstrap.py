"""Estimate a confidence interval for a mean AUROC, over test images."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oneclass.errors import OneClassError, first_line

_DRAWS = 400


def weighted_auroc(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute one AUROC per column of `weights`. A tie counts half."""
    normal, anomalous = np.flatnonzero(labels == 0), np.flatnonzero(labels == 1)
    normal = normal[np.argsort(scores[normal])]
    running = np.zeros((len(normal) + 1, weights.shape[1]), np.float32)
    np.cumsum(weights[normal], axis=0, dtype=np.float32, out=running[1:])
    below = running[np.searchsorted(scores[normal], scores[anomalous], "left")]
    below += running[np.searchsorted(scores[normal], scores[anomalous], "right")]
    theirs = weights[anomalous].astype(np.float32)
    return (below * theirs).sum(0) / (2 * running[-1] * theirs.sum(0))


def interval(score_files: Sequence[Path], column: str) -> tuple[float, float]:
    """Compute the 95% interval of the mean over runs and targets, by the Bayesian bootstrap.

    An image has one weight per draw in every run and target that it is in. Drawn apart, runs that
    share their test images would pass for fresh evidence.
    """
    numbers: dict[str, int] = {}
    tests: dict[tuple[Path, str], list[tuple[float, float, float]]] = defaultdict(list)
    for path in score_files:
        try:
            with path.open(encoding="utf-8", newline="") as file:
                for row in csv.DictReader(file):
                    number = numbers.setdefault(row["image"], len(numbers))
                    tests[path, row["target"]].append(
                        (number, int(row["label"]), float(row[column]))
                    )
        except (KeyError, ValueError, TypeError, csv.Error) as error:
            raise OneClassError(
                f"{path} is not as the run wrote it ({first_line(error)}). "
                "Delete it and run the same command again to restore it."
            ) from error
    weights = np.random.default_rng(0).standard_exponential((len(numbers), _DRAWS), np.float32)
    draws = []
    for rows in tests.values():
        images, labels, scores = np.array(rows).T
        draws.append(weighted_auroc(scores, labels, weights[images.astype(int)]))
    low, high = np.quantile(np.mean(draws, axis=0), [0.025, 0.975])
    return float(low), float(high)
