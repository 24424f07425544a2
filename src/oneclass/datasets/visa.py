"""VisA (Zou et al., 2022), as its split file divides it."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from oneclass.datasets.base import ImageDataModule, Split
from oneclass.errors import OneClassError, first_line
from oneclass.images.sources import FileImage, Source
from oneclass.runtime import files

_COLUMNS = ("object", "split", "label", "image", "mask")
_LABELS = ("normal", "anomaly")

Row = dict[str, str]


@dataclass(eq=False, kw_only=True)
class VisA(ImageDataModule):
    """`root` is the unpacked archive, or one object's folder in it."""

    split_file: Path = Path("split_csv/1cls.csv")

    folder_name = "visa"

    def setup(self, stage: str) -> None:
        one_object = (self.folder / "Data").is_dir()
        self._top = self.folder.resolve().parent if one_object else self.folder
        if not (table := self._top / self.split_file.expanduser()).is_file():
            raise OneClassError(
                f"There is no {table}. Get VisA from https://github.com/amazon-science/spot-diff "
                "and set dataset.root to its unpacked archive. For a copy in MVTec's layout, use "
                "dataset=mvtec."
            )
        self._rows: dict[str, list[Row]] = defaultdict(list)
        for row in _read(table):
            self._rows[row["object"]].append(row)
        present = [self.folder.resolve().name] if one_object else files.subfolders(self._top)
        self.train_classes = self.test_classes = [name for name in present if name in self._rows]
        if not self.train_classes:
            raise OneClassError(
                f"{self.folder} holds no object that {table} names. Check dataset.root."
            )

    def split(self, name: str) -> Split:
        parts: dict[tuple[str, str], list[Source]] = defaultdict(list)
        for row in self._rows[name]:
            image = self._file(row["image"])
            parts[row["split"], row["label"]].append(image)
            if row["mask"] and row["label"] == "anomaly":
                self.masks[image] = [self._file(row["mask"])]
        return Split(parts["train", "normal"], parts["test", "normal"], parts["test", "anomaly"])

    def _file(self, name: str) -> Source:
        if not (path := self._top / name).is_file():
            raise OneClassError(
                f"{path} is missing, though {self.split_file} lists it. Unpack VisA again."
            )
        return FileImage(name, str(path))


def _read(table: Path) -> list[Row]:
    try:
        with table.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file, restval=""))
    except (UnicodeError, csv.Error) as error:
        raise OneClassError(
            f"{table} can't be read ({first_line(error)}). Save it as CSV in UTF-8."
        ) from error
    for number, row in enumerate(rows, 1):
        whole = all(column in row for column in _COLUMNS)
        if not (whole and row["split"] in ("train", "test") and row["label"] in _LABELS):
            raise OneClassError(
                f"Row {number} of {table} won't do. Its columns are {','.join(_COLUMNS)}, where "
                "split is train or test, and label is normal or anomaly."
            )
    return rows
