"""Compare finished runs in one table. Runs are averaged only if just their seed differs."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from oneclass.errors import OneClassError, first_line, unknown
from oneclass.reporting import bootstrap, privacy, published, results
from oneclass.reporting.tables import Table, title_of
from oneclass.runtime import files

Key = tuple[tuple[str, ...], str]  # the names, and the settings as JSON


@dataclass
class Run:
    folder: Path
    summary: dict[str, Any]
    row: Key
    column: Key

    @property
    def about(self) -> dict[str, Any]:
        return self.summary["run"]


def _flat(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif key not in ("_target_", "protocol"):
            flat[prefix + key] = value
    return flat


def _read(path: Path, hide_paths: bool) -> Run:
    try:
        summary = json.loads(path.read_bytes())
        if summary["format"] > results.FORMAT:
            raise OneClassError(f"{path} is in a newer format. Upgrade oneclass.")
        about = summary["run"]
        settings = _flat(about["settings"])
        if hide_paths:
            settings = privacy.without_paths(settings)
        data = {key: value for key, value in settings.items() if key.startswith("dataset.")}
        apart = {
            *data,
            "seed",
            "targets",
            "protocol.name",
            "backbone.weights",
            "trainer.accelerator",
        }
        model = {key: value for key, value in settings.items() if key not in apart}
        if "steps" not in next(iter(summary["targets"].values())):  # it was not trained by gradient
            model = {key: value for key, value in model.items() if not key.startswith("trainer.")}
        model["precision"] = about.get("precision", settings["precision"])  # as used, if recorded
        model["code"] = about.get("code", "unknown")[:8]
        model["weights"] = about["weights"][:8]
        data["targets"] = sorted(summary["targets"])
        data["images"] = files.fingerprint(about["classes"])[:8]
        row = (about["method"], about["backbone"]), json.dumps(model, sort_keys=True)
        column = (about["dataset"], about["protocol"]), json.dumps(data, sort_keys=True)
    except (ValueError, KeyError, TypeError, AttributeError, StopIteration) as error:
        raise OneClassError(
            f"{path} is not a run's metrics ({first_line(error)}). Move it, or name other folders."
        ) from error
    return Run(path.parent, summary, row, column)


def find(folders: Sequence[Path], hide_paths: bool = False) -> list[Run]:
    paths: dict[Path, None] = {}
    for folder in folders:
        found = sorted(folder.expanduser().rglob("metrics.json"))
        if not found:
            raise OneClassError(f"There is no finished run in {folder}: it has no metrics.json.")
        paths |= dict.fromkeys(path.resolve() for path in found)
    return [_read(path, hide_paths) for path in paths]


def _labels(keys: Sequence[Key]) -> dict[Key, str]:
    """Label each key with the settings in which it differs from others of the same names."""
    labels = {}
    for key in keys:
        own, peers = (
            json.loads(key[1]),
            [json.loads(other[1]) for other in keys if other[0] == key[0]],
        )
        differing = [name for name in own if any(peer.get(name) != own[name] for peer in peers)]
        # A hash is worth showing only if nothing plainer tells them apart.
        plain = [name for name in differing if name not in ("weights", "images", "code")]
        if len({json.dumps([peer.get(name) for name in plain]) for peer in peers}) == len(peers):
            differing = plain
        labels[key] = ", ".join(f"{name}={_short(own[name])}" for name in differing)
    return labels


def _short(value: Any) -> str:
    if not isinstance(value, list):
        return "null" if value is None else str(value)
    more = f",... {len(value)} in all" if len(value) > 4 else ""
    return f"[{','.join(map(str, value[:4]))}{more}]"


def _one_per_seed(runs: list[Run]) -> list[Run]:
    """Keep one run for each seed, so that a repeated run counts once."""
    by_seed: dict[int, Run] = {}
    for run in runs:
        first = by_seed.setdefault(run.about["seed"], run)
        if first.about["data"] != run.about["data"]:
            raise OneClassError(
                f"{first.folder} and {run.folder} have the same settings and seed, but their "
                "images differ. Compare only one of them."
            )
    return list(by_seed.values())


def _figures(runs: list[Run], metric: str) -> dict[str, Any]:
    values = [run.summary[metric] for run in runs]
    low = high = None
    if metric.startswith("auroc"):
        column = metric.removeprefix("auroc").lstrip("_") or "score"
        low, high = bootstrap.interval([run.folder / "scores.csv" for run in runs], column)
    return {
        "seeds": len(values),
        metric: fmean(values),
        "std": stdev(values) if len(values) > 1 else None,
        "low": low,
        "high": high,
        "published": published.auroc(runs[0].about) if metric == "auroc" else None,
    }


def _cell(figures: dict[str, Any], metric: str) -> str:
    text = f"{figures[metric]:.3f}"
    if figures["std"] is not None:
        text += f" ± {figures['std']:.3f}"
    if figures["low"] is not None:
        text += f" [{figures['low']:.3f}, {figures['high']:.3f}]"
    if figures["seeds"] > 1:
        text += f" n={figures['seeds']}"
    if figures["published"] is not None:
        text += f" (published {figures['published']:.4f})"
    return text


def table(folders: Sequence[Path], metric: str = "auroc", hide_paths: bool = False) -> Table:
    """Compare the runs under these folders, with a row per method and a column per dataset."""
    runs = find(folders, hide_paths)
    offered = {
        name for run in runs for name, value in run.summary.items() if isinstance(value, float)
    }
    if metric not in offered:
        raise unknown("metric", metric, sorted(offered))
    cells: dict[tuple[Key, Key], list[Run]] = defaultdict(list)
    for run in runs:
        if metric in run.summary:
            cells[run.row, run.column].append(run)
    rows = _labels(sorted({row for row, _ in cells}, key=lambda key: (key[0][::-1], key[1])))
    columns = _labels(sorted({column for _, column in cells}))

    header = [
        f"{dataset} ({protocol}) {label}".strip()
        for ((dataset, protocol), _), label in columns.items()
    ]
    result = Table(["method", "backbone", *header], [])
    for row, row_label in rows.items():
        method, backbone = row[0]
        result.rows.append([f"{method} {row_label}".strip(), backbone])
        for column, column_label in columns.items():
            if (row, column) not in cells:
                result.rows[-1].append("")
                continue
            figures = _figures(_one_per_seed(cells[row, column]), metric)
            result.rows[-1].append(_cell(figures, metric))
            names = dict(
                zip(
                    ("method", "backbone", "dataset", "protocol"),
                    (*row[0], *column[0]),
                    strict=True,
                )
            )
            settings = ", ".join(filter(None, (row_label, column_label)))
            result.records.append(names | {"settings": settings} | figures)
    result.notes.append(
        f"Mean {title_of(metric)} over targets. ± standard deviation over n seeds, "
        "[95% bootstrap interval over test images]."
    )
    if any(record["published"] for record in result.records):
        result.notes.append("Published: Oza and Patel (2019), Tables I and II; not measured here.")
    return result
