"""Self-contained HTML pages: no scripts, and charts as inline SVG."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
import numpy as np
import yaml

from oneclass.reporting import tables
from oneclass.reporting.results import TargetResult

_BINS = 30


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("oneclass.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


def _histogram(result: TargetResult) -> dict[str, Any]:
    """Outline the normal and anomalous scores, each scaled to its own peak."""
    scores, labels = np.array(result.scores["score"]), np.array(result.labels)
    edges = np.histogram_bin_edges(scores, _BINS)
    series = {}
    for label, kind in enumerate(("normal", "anomalous")):
        counts = np.histogram(scores[labels == label], edges)[0]
        heights = np.pad(np.repeat(counts / counts.max(), 2), 1)
        series[kind] = np.stack([np.repeat(edges, 2), heights], axis=1).tolist()
    return {"series": series, "range": (float(edges[0]), float(edges[-1]))}


def curves_of(result: TargetResult) -> dict[str, list[list[float]]]:
    """Collect the ROC curve of each score, without the main one if it repeats a part.

    The parts come first, as in the bar chart, since a series is coloured by its place.
    """
    named = {name: curve for name, curve in result.roc.items() if name != "score"}
    repeats = any(result.scores[name] == result.scores["score"] for name in named)
    curves = named if repeats else named | result.roc
    return {tables.score_title(name): curve for name, curve in curves.items()}


def _examples(result: TargetResult) -> dict[str, list[dict[str, Any]]]:
    """Collect the pictures, each with how many images of the other label it is confused with."""
    scores, labels = np.array(result.scores["score"]), np.array(result.labels)

    def facts(row: int, panels: dict[str, str]) -> dict[str, Any]:
        others = scores[labels != labels[row]]
        confused = others >= scores[row] if labels[row] else others <= scores[row]
        about = {"name": result.images[row], "score": scores[row], "anomalous": labels[row]}
        return about | {"panels": panels, "confused": confused.sum(), "others": len(others)}

    kinds = ("misses", "false_alarms", "typical")
    return {kind: [facts(*shown) for shown in result.pictures.get(kind, ())] for kind in kinds}


def run_report(title: str, summary: dict[str, Any], results: Sequence[TargetResult]) -> str:
    parts = [name for name in summary if name.startswith("auroc_")]
    return render(
        "run.html",
        title=title,
        summary=summary,
        table=tables.per_target(summary),
        bars={
            tables.score_title(name.removeprefix("auroc_")): [r.metrics[name] for r in results]
            for name in parts
        },
        sections=[(r, curves_of(r), _histogram(r), _examples(r)) for r in results],
        settings=yaml.safe_dump(summary["run"]["settings"], sort_keys=False, allow_unicode=True),
    )
