"""Tables for the terminal and for files. Users' text stays text in each format."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tabulate import LATEX_ESCAPE_RULES, tabulate

from oneclass.reporting.results import metrics_of
from oneclass.runtime import files
from oneclass.runtime.progress import printable

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
TITLES = {
    "auroc": "AUROC",
    "average_precision": "AP",
    "fpr_at_95_recall": "FPR at 95% recall",
    "eer": "EER",
    "accuracy": "accuracy",
    "f1_max": "F1-max",
    "pixel_auroc": "pixel AUROC",
    "pixel_ap": "pixel AP",
    "pixel_f1_max": "pixel F1-max",
    "aupro": "AUPRO",
}


def title_of(metric: str) -> str:
    part = metric.removeprefix("auroc_")
    return TITLES.get(metric, f"AUROC {score_title(part)}")


def score_title(score: str) -> str:
    return score.upper().replace("_", "+") if score in ("pp", "re", "pp_re") else score


def spreadsheet_text(text: str) -> str:
    """Text that a spreadsheet won't run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def spreadsheet_path(path: str) -> str:
    """The same for a path, which then still leads to its file."""
    return f"./{path}" if _FORMULA.match(path) else path


@contextmanager
def csv_writer(path: Path) -> Iterator[Any]:
    options: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    with files.atomic(path) as scratch, scratch.open("w", **options) as file:
        yield csv.writer(file)


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)  # the figures as numbers, for CSV
    best: set[tuple[int, int]] = field(default_factory=set)  # cells to mark, by row and column

    def render(self, form: str) -> str:
        if form == "html":
            from oneclass.reporting import pages

            return pages.render("comparison.html", table=self)
        if form == "csv":
            return self._as_csv()
        escape, mark = {
            "text": (printable, "%s*"),
            "markdown": (_markdown, "**%s**"),
            "latex": (_latex, r"\textbf{%s}"),
        }[form]
        header, *rows = [list(map(escape, row)) for row in (self.header, *self.rows)]
        for row, column in self.best:
            figure, space, rest = rows[row][column].partition(" ")
            rows[row][column] = mark % figure + space + rest
        if form == "latex":
            body = _booktabs(header, rows)
            notes = [f"% {' '.join(note.split())}" for note in self.notes]
        else:
            style = "simple" if form == "text" else "github"
            body = tabulate(rows, header, style, disable_numparse=True)
            notes = list(map(escape, self.notes))
        return "\n".join([body, *([""] if notes else []), *notes])

    def _as_csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(self.records[0])
        for record in self.records:
            writer.writerow(
                spreadsheet_text(v) if isinstance(v, str) else v for v in record.values()
            )
        return text.getvalue().rstrip("\n")


def _markdown(text: str) -> str:
    return re.sub(r"([\\|<>*`]|\](?=\())", r"\\\1", text).replace("\n", " ")


def _latex(text: str) -> str:
    escapes = LATEX_ESCAPE_RULES | {"±": r"$\pm$", "\n": " "}
    escaped = "".join(escapes.get(character, character) for character in text)
    return "{}" + escaped if escaped.startswith(("[", "*")) else escaped  # or `\\` would take it


def _booktabs(header: list[str], rows: list[list[str]]) -> str:
    """Lay out a LaTeX table. tabulate's booktabs format would escape the marks too."""
    top, _, titles, _, *body, _, end = tabulate(
        rows, header, "latex_raw", disable_numparse=True
    ).split("\n")
    return "\n".join([top, r"\toprule", titles, r"\midrule", *body, r"\bottomrule", end])


def per_target(summary: dict[str, Any]) -> Table:
    metrics = metrics_of(summary)
    rows = [*summary["targets"].items(), ("mean", summary)]
    return Table(
        ["target", *map(title_of, metrics)],
        [[name, *(f"{figures[metric]:.4f}" for metric in metrics)] for name, figures in rows],
    )
