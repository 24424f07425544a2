"""Turn results into Weights & Biases' figures, tables and charts."""

from collections.abc import Sequence
from typing import Any

import wandb

from oneclass.reporting import pages, pictures
from oneclass.reporting.results import TargetResult, metrics_of


def figures_of(summary: dict[str, Any]) -> dict[str, Any]:
    """Collect a run's mean figures, and those of each target."""
    figures = {name: summary[name] for name in metrics_of(summary)}
    targets = summary["targets"]
    return (
        figures
        | {f"{name}/{target}": own[name] for target, own in targets.items() for name in figures}
        | {f"seconds/{step}": value for step, value in summary["seconds"].items()}
    )


def charts_of(
    summary: dict[str, Any], results: Sequence[TargetResult], images: bool
) -> dict[str, Any]:
    """Draw the table, curves and bars, and with `images` the reconstructions."""
    curves = {r.target: r.roc["score"] for r in results}
    charts: dict[str, Any] = {"roc": _lines(curves, "ROC", "false-positive rate")}
    charts["targets"] = table_of([{"target": k} | v for k, v in summary["targets"].items()])
    if parts := [name for name in results[0].metrics if name.startswith("auroc_")]:
        curves = {f"{r.target} {k}": v for r in results for k, v in pages.curves_of(r).items()}
        charts["roc_by_score"] = _lines(curves, "ROC by score", "false-positive rate")
        bars = [{"score": f"{r.target} {p}", "auroc": r.metrics[p]} for r in results for p in parts]
        charts["auroc_by_score"] = wandb.plot.bar(
            table_of(bars), "score", "auroc", "AUROC by target and score"
        )
    if results[0].auroc_by_alpha:
        curves = {r.target: r.auroc_by_alpha for r in results}
        charts["auroc_by_alpha"] = _lines(curves, "AUROC against α (analysis only)", "α")
    if images and "reconstructions" in results[0].pictures:
        charts["reconstructions"] = [
            wandb.Image(pictures.from_data_uri(sheet), caption=f"{r.target}: {kind}")
            for r in results
            for kind, sheet in r.pictures["reconstructions"].items()
        ]
    return charts


def log_tables(run: Any, values: dict[str, Any]) -> None:
    """Log tables and charts as files of the run.

    A table that is not yet bound to a run would also become an artifact, and an artifact's
    manifest tells the server the absolute local path of each file.
    """
    for name, value in values.items():
        if isinstance(table := getattr(value, "table", value), wandb.Table):
            table.bind_to_run(run, name, 0)
    run.log(values)


def table_of(records: Sequence[dict[str, Any]]) -> Any:
    columns: list[Any] = list(dict.fromkeys(key for record in records for key in record))
    return wandb.Table(columns, [[record.get(key) for key in columns] for record in records])


def _lines(curves: dict[str, list[list[float]]], title: str, x_name: str) -> Any:
    # W&B checks each row in Python, so many curves get fewer points each.
    most = max(2000 // len(curves), 12)
    kept = [[*points[: -1 : -(-len(points) // most)], points[-1]] for points in curves.values()]
    xs, ys = ([[point[axis] for point in points] for points in kept] for axis in (0, 1))
    return wandb.plot.line_series(xs, ys, list(curves), title, x_name)
