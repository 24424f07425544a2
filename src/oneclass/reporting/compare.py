"""Compare finished runs in one table. Runs are averaged only if just their seed differs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from oneclass.errors import OneClassError, unknown
from oneclass.reporting import published, runs
from oneclass.reporting.bootstrap import Intervals
from oneclass.reporting.runs import Key, Run
from oneclass.reporting.tables import Table, title_of
from oneclass.runtime import files

_LOWER_IS_BETTER = ("eer", "fpr_at_95_recall")
_DECIMALS = 3

Seed = dict[str, Run]  # the run that holds each target's result


class Place(NamedTuple):
    """What a figure is of. Without a target, it is the mean over all those of the test."""

    model: Key
    test: Key
    target: str | None


@dataclass
class Figure:
    """One metric's mean over seeds, and what is known of its uncertainty."""

    mean: float
    seeds: int
    std: float | None
    low: float | None
    high: float | None
    published: float | None
    best: bool = False

    def text(self, interval: bool) -> str:
        text = f"{self.mean:.{_DECIMALS}f}"
        if self.std is not None:
            text += f" ± {self.std:.{_DECIMALS}f}"
        if interval and self.low is not None:
            text += f" [{self.low:.{_DECIMALS}f}, {self.high:.{_DECIMALS}f}]"
        if self.seeds > 1:
            text += f" n={self.seeds}"
        if self.published is not None:
            text += f" (published {self.published:.4f})"
        return text


Figures = dict[Place, dict[str, Figure]]  # by metric


def table(
    folders: Sequence[Path],
    metric: str = "auroc",
    hide_paths: bool = False,
    per_target: bool = False,
) -> Table:
    """Compare the runs under these folders, with a row per method or else per target.

    `metric` is one or more keys of `metrics.json` with commas between them, or "all".
    """
    found = runs.find(folders, hide_paths)
    metrics = _chosen(metric, found)
    found = [run for run in found if any(name in run.metrics for name in metrics)]
    found = runs.with_targets_pooled(found) if per_target else found
    intervals = Intervals()
    figures = {
        place: _figures(seeds, metrics, intervals, whole=place.target is None)
        for place, seeds in _seeds_by_place(found, per_target)
    }
    _mark_the_best(figures)
    names = _Names(found)
    result = (_by_target if per_target else _by_method)(figures, metrics, names)
    result.records = [
        names.fields(place, per_target) | _numbers(own, metrics) for place, own in figures.items()
    ]
    result.notes = _notes(figures, metrics)
    return result


def _chosen(metric: str, found: Sequence[Run]) -> list[str]:
    offered = list(dict.fromkeys(name for run in found for name in run.metrics))
    chosen = []
    for name in map(str.strip, metric.split(",")):
        if name not in (*offered, "all"):
            raise unknown("metric", name, sorted(offered))
        chosen += offered if name == "all" else [name]
    return list(dict.fromkeys(chosen))


def _seeds_by_place(found: Sequence[Run], per_target: bool) -> Iterator[tuple[Place, list[Seed]]]:
    """Gather the results behind each figure. A mean takes only the seeds that have every target."""
    seeds: dict[tuple[Key, Key], dict[int, Seed]] = defaultdict(lambda: defaultdict(dict))
    targets: dict[Key, dict[str, None]] = defaultdict(dict)
    for run in found:
        for target in run.summary["targets"]:
            targets[run.test][target] = None
            first = seeds[run.model, run.test][run.about["seed"]].setdefault(target, run)
            if first.about["data"][target] != run.about["data"][target]:  # a repeat counts once
                raise OneClassError(
                    f"{first.folder} and {run.folder} have the same settings and seed, but their "
                    "images differ. Compare only one of them."
                )
    for model, test in sorted(seeds, key=lambda pair: (_model_order(pair[0]), pair[1])):
        own = seeds[model, test].values()
        for target in sorted(targets[test], key=files.natural_order) if per_target else ():
            if some := [{target: seed[target]} for seed in own if target in seed]:
                yield Place(model, test, target), some
        if whole := [seed for seed in own if len(seed) == len(targets[test])]:
            yield Place(model, test, None), whole


def _model_order(model: Key) -> tuple[str, str, str]:
    (method, backbone), settings = model
    return backbone, method, settings


def _figures(
    seeds: list[Seed], metrics: Sequence[str], intervals: Intervals, whole: bool
) -> dict[str, Figure]:
    figures = {}
    for metric in metrics:
        results = [[run.summary["targets"][t].get(metric) for t, run in s.items()] for s in seeds]
        having = [seed for seed, own in zip(seeds, results, strict=True) if None not in own]
        if not (values := [fmean(own) for own in results if None not in own]):
            continue
        tests = [(run, target) for seed in having for target, run in seed.items()]
        low = high = None
        if metric.startswith("auroc"):
            column = metric.removeprefix("auroc").removeprefix("_") or "score"
            low, high = intervals.of([(run.folder / "scores.csv", t) for run, t in tests], column)
        paper = published.auroc(tests[0][0].about) if whole and metric == "auroc" else None
        spread = stdev(values) if len(values) > 1 else None
        figures[metric] = Figure(fmean(values), len(values), spread, low, high, paper)
    return figures


def _mark_the_best(figures: Figures) -> None:
    """Mark the best of those that took the same test. Figures that print alike share the mark."""
    rivals: dict[tuple[Key, str | None, str], list[Figure]] = defaultdict(list)
    for place, own in figures.items():
        for metric, figure in own.items():
            rivals[place.test, place.target, metric].append(figure)
    for (*_, metric), group in rivals.items():
        best = (min if metric in _LOWER_IS_BETTER else max)(figure.mean for figure in group)
        for figure in group:
            figure.best = len(group) > 1 and round(figure.mean, _DECIMALS) == round(best, _DECIMALS)


class _Names:
    """Names each model and test, with the settings that tell it from its namesakes."""

    def __init__(self, found: Sequence[Run]) -> None:
        self.models = runs.labels(sorted({run.model for run in found}, key=_model_order))
        self.tests = runs.labels(sorted({run.test for run in found}))

    def model(self, key: Key) -> list[str]:
        method, backbone = key[0]
        return [f"{method} {self.models[key]}".strip(), backbone]

    def test(self, key: Key) -> str:
        return "{} ({}) {}".format(*key[0], self.tests[key]).strip()

    def fields(self, place: Place, per_target: bool) -> dict[str, Any]:
        keys = "method", "backbone", "dataset", "protocol"
        settings = ", ".join(filter(None, (self.models[place.model], self.tests[place.test])))
        named = dict(zip(keys, (*place.model[0], *place.test[0]), strict=True))
        return named | {"settings": settings} | ({"target": place.target} if per_target else {})


def _by_method(figures: Figures, metrics: Sequence[str], names: _Names) -> Table:
    present = {(place.test, metric) for place, own in figures.items() for metric in own}
    columns = [(test, m) for test in names.tests for m in metrics if (test, m) in present]
    header = [_titled(names.test(test), metric, metrics) for test, metric in columns]
    result = Table(["method", "backbone", *header], [])
    for model in names.models:
        cells = [figures.get(Place(model, test, None), {}).get(m) for test, m in columns]
        _add_row(result, names.model(model), cells, interval=True)
    return result


def _by_target(figures: Figures, metrics: Sequence[str], names: _Names) -> Table:
    present = {(place.model, metric) for place, own in figures.items() for metric in own}
    columns = [(model, m) for m in metrics for model in names.models if (model, m) in present]
    header = [_titled("{} ({})".format(*names.model(model)), m, metrics) for model, m in columns]
    result = Table(["dataset", "target", *header], [])
    for test in names.tests:
        targets = {p.target for p in figures if p.test == test and p.target is not None}
        for target in (*sorted(targets, key=files.natural_order), None):
            cells = [figures.get(Place(model, test, target), {}).get(m) for model, m in columns]
            _add_row(result, [names.test(test), target or "mean"], cells, interval=target is None)
    return result


def _titled(name: str, metric: str, metrics: Sequence[str]) -> str:
    return f"{name} {title_of(metric)}" if len(metrics) > 1 else name


def _add_row(table: Table, titles: list[str], cells: list[Figure | None], interval: bool) -> None:
    places = enumerate(cells, len(titles))
    table.best |= {(len(table.rows), column) for column, cell in places if cell and cell.best}
    table.rows.append([*titles, *(cell.text(interval) if cell else "" for cell in cells)])


def _numbers(figures: dict[str, Figure], metrics: Sequence[str]) -> dict[str, Any]:
    """Lay out the figures for a CSV file. The first metric's `std` and the like have no prefix."""
    numbers: dict[str, Any] = {"seeds": max((f.seeds for f in figures.values()), default=0)}
    for metric in metrics:
        figure, prefix = figures.get(metric), "" if metric == metrics[0] else f"{metric}_"
        numbers[metric] = figure and figure.mean
        extras = ["std", "low", "high", "published"]
        if prefix:
            extras = extras[: 3 if metric.startswith("auroc") else 1]
        numbers |= {prefix + name: figure and getattr(figure, name) for name in extras}
        numbers[f"{prefix}best"] = figure and int(figure.best)
    return numbers


def _notes(figures: Figures, metrics: Sequence[str]) -> list[str]:
    everything = [figure for own in figures.values() for figure in own.values()]
    notes = [
        f"Mean {', '.join(map(title_of, metrics))} over targets. ± standard deviation over n "
        "seeds, [95% bootstrap interval over test images]."
    ]
    if any(figure.best for figure in everything):
        notes.append("The best mean of each comparison is marked; that is no test of significance.")
    if any(figure.published for figure in everything):
        notes.append("Published: Oza and Patel (2019), Tables I and II; not measured here.")
    return notes
