"""UMDAA-02 Face (Mahbub et al., 2016): one class per user, each split 80/20."""

import csv
import io
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer import from_bytes

from oneclass.datasets.base import ImageDataModule, Split
from oneclass.datasets.folder import class_folders
from oneclass.errors import OneClassError
from oneclass.images.sources import IMAGE_SUFFIXES, FileImage, Source, images_in
from oneclass.runtime import files

_ANNOTATIONS = "AnnotatedAA02_TL_BR.csv"
Box = tuple[int, int, int, int]


@dataclass(eq=False, kw_only=True)
class UMDAA02(ImageDataModule):
    """With the annotation file, faces are cut from the frames. Without, the images are faces."""

    folder_name = "umdaa02"

    def setup(self, stage: str) -> None:
        data = files.child(self.folder, "Data") or self.folder
        if not (data.is_dir() and (users := class_folders(data))):
            raise OneClassError(
                f"UMDAA-02 is not in {self.folder}. Request it at https://umdaa02.github.io and "
                f"set dataset.root=DIR, laid out as DIR/Data/<user>/ with DIR/{_ANNOTATIONS}, or "
                "as DIR/<user>/ with the faces already cut out."
            )
        self._faces = {user: images_in(folder, data) for user, folder in users.items()}
        above = data.parent if data.name.lower() == "data" else data
        if table := _find_table(data) or _find_table(above):
            self._faces = _crop_faces(self._faces, table)
        self.train_classes = self.test_classes = list(self._faces)

    def split(self, name: str) -> Split:
        return self.divide(name, self._faces[name], 0.8)


def _find_table(folder: Path) -> Path | None:
    """Find the annotations, also under the names that browsers, editors and copying give them."""
    if exact := files.child(folder, _ANNOTATIONS):
        return exact
    paths = sorted(p for p in folder.iterdir() if p.is_file() and not files.is_litter(p.name))
    found = [path for path in paths if "annotatedaa02" in path.name.lower()]
    texts = [path for path in found if path.suffix.lower() in (".csv", ".tsv", ".txt", "")]
    if len(texts) == 1:
        return texts[0]
    # Going on without them would take whole frames for faces.
    if doubtful := found or [path for path in paths if _lists_faces(path)]:
        raise OneClassError(
            f"It is unclear whether {' or '.join(map(str, doubtful))} holds the face boxes. Save "
            f"them as CSV in {folder / _ANNOTATIONS}, or move that away if the images are faces."
        )
    return None


def _lists_faces(path: Path) -> bool:
    try:
        return path.suffix.lower() in (".csv", ".tsv", ".txt") and bool(read_boxes(path))
    except OneClassError:
        return False


def _crop_faces(frames: dict[str, list[Source]], table: Path) -> dict[str, list[Source]]:
    """Give each frame its box from the table, whose paths are matched by their ends."""
    by_path = {_parts(frame.name): (user, frame) for user in frames for frame in frames[user]}
    faces: dict[str, dict[Source, Source]] = defaultdict(dict)
    for line, path, box in read_boxes(table):
        parts = _parts(path)
        tails = (parts[start:] for start in range(len(parts)))
        if (found := next((by_path[tail] for tail in tails if tail in by_path), None)) is None:
            raise OneClassError(
                f"{table}, line {line}: there is no frame {path}. Add it or remove the row."
            )
        user, frame = found
        assert isinstance(frame, FileImage)
        faces[user][frame] = FileImage(frame.name, frame.path, box)
    # In the frames' order, so that sorting the table's rows changes no split.
    return {
        user: [faces[user][frame] for frame in frames[user] if frame in faces[user]]
        for user in frames
    }


def _parts(path: str) -> tuple[str, ...]:
    return tuple(re.split(r"[/\\]+", path.casefold()))


def read_boxes(table: Path) -> list[tuple[int, str, Box]]:
    """The line, path and box of each usable face. Titles, headers and empty rows are skipped."""
    text = str(from_bytes(table.read_bytes()).best() or "").replace("\0", "")
    tables = (_frame_rows(text, delimiter) for delimiter in ",;\t| ")
    rows = max(tables, key=lambda rows: sum(len(cells) >= 6 for _, cells in rows))
    boxes = []
    for line, cells in rows:
        try:
            left, top, right, bottom = (round(float(cell.replace(",", "."))) for cell in cells[1:5])
            usable = float(
                {"true": "1", "false": "0"}.get(cells[5].lower(), cells[5]).replace(",", ".")
            )
        except (ValueError, IndexError, OverflowError):
            raise OneClassError(
                f"{table}, line {line}: expected a path, four box corners and a flag, "
                f"but found {cells[:6]}. Correct the row."
            ) from None
        if usable != 1 or left == top == right == bottom == -1:
            continue
        if right <= left or bottom <= top:
            raise OneClassError(
                f"{table}, line {line}: the box is empty. Give left, top, right and bottom."
            )
        boxes.append((line, cells[0], (left, top, right, bottom)))
    if not boxes:
        raise OneClassError(
            f"{table} lists no usable face. Each row needs an image's path, four box corners and "
            "a 1."
        )
    return boxes


def _frame_rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that hold data: they name an image, or go on with numbers as such a row does."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows: list[tuple[int, list[str]]] = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[0]:
                del cells[0]
            numbers = [cell for cell in cells[1:6] if re.fullmatch(r"-?[\d.,]+", cell)]
            if cells and (
                cells[0].lower().endswith(IMAGE_SUFFIXES) or (rows and len(numbers) == 5)
            ):
                rows.append((reader.line_num, cells))
    except csv.Error:
        return []
    return rows
