"""Tables for the terminal and for files. Users' text stays text in each format."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tabulate import tabulate

from oneclass.runtime import files

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
TITLES = {
    "auroc": "AUROC",
    "average_precision": "AP",
    "fpr_at_95_recall": "FPR at 95% recall",
    "eer": "EER",
    "accuracy": "accuracy",
    "f1_max": "best F1",
    "pixel_auroc": "pixel AUROC",
    "pixel_ap": "pixel AP",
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

    def render(self, form: str) -> str:
        if form == "html":
            from oneclass.reporting import pages

            return pages.render("comparison.html", table=self)
        if form == "csv":
            return self._as_csv()
        header, *rows = [self.header, *self.rows]
        notes = self.notes
        if form == "markdown":
            header, notes, *rows = [list(map(_markdown, row)) for row in (header, notes, *rows)]
        style = {"text": "simple", "markdown": "github", "latex": "latex_booktabs"}[form]
        if form == "latex":
            header, *rows = [[cell.replace("\n", " ") for cell in row] for row in (header, *rows)]
            notes = [f"% {' '.join(note.split())}" for note in notes]
        body = tabulate(rows, header, style, disable_numparse=True)
        body = body.replace("±", r"$\pm$") if form == "latex" else body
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


def per_target(summary: dict[str, Any]) -> Table:
    metrics = [name for name, value in summary.items() if isinstance(value, float)]
    rows = [*summary["targets"].items(), ("mean", summary)]
    return Table(
        ["target", *map(title_of, metrics)],
        [[name, *(f"{figures[metric]:.4f}" for metric in metrics)] for name, figures in rows],
    )
