"""What a run found for each target, and the summary that `metrics.json` holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from oneclass.runtime import files

FORMAT = 1


@dataclass
class TargetResult:
    target: str
    fingerprint: str  # of the settings, weights, precision, code and images that it came from
    metrics: dict[str, float]  # averaged over the targets
    counts: dict[str, int]  # not averaged
    images: list[str]
    labels: list[int]
    scores: dict[str, list[float]]  # "score", then any parts
    roc: dict[str, list[list[float]]]  # by score
    pictures: dict[str, Any]  # for the report
    unreadable: dict[str, str]
    auroc_by_alpha: list[list[float]] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)


def metrics_of(summary: dict[str, Any]) -> list[str]:
    """Name the metrics that a run's summary holds."""
    return [name for name, value in summary.items() if isinstance(value, float)]


def summary_of(results: Sequence[TargetResult], run: dict[str, Any]) -> dict[str, Any]:
    """Summarise the targets as `metrics.json` holds them."""
    shared = [name for name in results[0].metrics if all(name in r.metrics for r in results)]
    unreadable = {name: why for result in results for name, why in result.unreadable.items()}
    return {
        **{name: fmean(result.metrics[name] for result in results) for name in shared},
        "targets": {result.target: result.metrics | result.counts for result in results},
        "unreadable_images": len(unreadable),
        "unreadable": unreadable,
        "seconds": {step: sum(r.seconds[step] for r in results) for step in results[0].seconds},
        "run": run | {"fingerprint": files.fingerprint([r.fingerprint for r in results])},
        "format": FORMAT,
    }
