"""The records of `oneclass score` as CSV rows, JSON lines and lines on the screen."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oneclass.reporting import tables
from oneclass.runtime import files

Record = dict[str, Any]

_BOX = "left", "top", "right", "bottom"
_COLUMNS = (
    *("image", "score", "anomalous", "error", "p_value"),
    *(*_BOX, "region_area", "region_score", "regions", "label", "reason", "heatmap", "mask"),
    *("drift", "frame", "time"),
)
SCREEN_HEADER = f"{'score':>10}  {'p-value':>7}  {'verdict':9}  image"


@contextmanager
def to_csv(path: Path) -> Iterator[Callable[[Record], object]]:
    """Yield a function that adds a record to a CSV file."""
    with tables.csv_writer(path) as writer:
        writer.writerow(_COLUMNS)
        yield lambda record: writer.writerow(_cells(record))


@contextmanager
def to_json_lines(path: Path) -> Iterator[Callable[[Record], object]]:
    """Yield a function that adds a record to a file of JSON lines."""
    with files.atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        yield lambda record: file.write(json.dumps(record) + "\n")


def _cells(record: Record) -> list[Any]:
    cells = {
        name: tables.spreadsheet_text(record.get(name) or "")
        for name in ("error", "label", "reason")
    }
    cells |= {
        name: tables.spreadsheet_path(record.get(name) or "")
        for name in ("image", "heatmap", "mask")
    }
    cells |= {name: record.get(name, "") for name in ("frame", "time")}
    if record["error"] is None:
        cells["score"], cells["p_value"] = f"{record['score']:.9g}", f"{record['p_value']:.6g}"
        cells["anomalous"] = str(int(record["anomalous"]))
        cells["drift"] = " ".join(record["drift"] or ())
        cells["regions"] = str(len(record["regions"]))
    for worst in record["regions"][:1]:
        cells |= dict(zip(_BOX, worst["box"], strict=True))
        cells["region_area"], cells["region_score"] = worst["area"], f"{worst['score']:.6g}"
    return [cells.get(name, "") for name in _COLUMNS]


def kind_of(record: Record) -> str:
    """Return `normal`, `anomalous` or `error`."""
    return (
        "error" if record["error"] is not None else "anomalous" if record["anomalous"] else "normal"
    )


def remarks(record: Record) -> list[str]:
    """Put a record's time, class, reason and worst region into words."""
    said = [f"at {record['time']:.2f} s"] if "time" in record else []
    said += [f"class {record['label']}"] if "label" in record else []
    said += [record["reason"]] if record["reason"] else []
    if regions := record["regions"]:
        count = "1 region" if len(regions) == 1 else f"{len(regions)} regions, the worst"
        left, top, right, bottom = regions[0]["box"]
        said.append(f"{count} at x {left}-{right}, y {top}-{bottom}")
    return said


def screen_line(record: Record) -> str:
    """Format a record to go under `SCREEN_HEADER`."""
    if (kind := kind_of(record)) == "error":
        return f"{'':10}  {'':7}  {kind:9}  {record['image']}: {record['error']}"
    line = f"{record['score']:10.4f}  {record['p_value']:7.4f}  {kind:9}  {record['image']}"
    return f"{line}  ({'; '.join(said)})" if (said := remarks(record)) else line
