"""Finding, naming and safely writing files."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oneclass.errors import OneClassError

_LITTER = {"__macosx", "@eadir", "lost+found", "$recycle.bin", "system volume information"}


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        if durable:
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.filename in (None, str(scratch)):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        scratch.unlink(missing_ok=True)


def remove_leftovers(folder: Path) -> None:
    """The scratch files of writers that were killed. The caller must have the folder to itself."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}.part"):
        path.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def natural_order(name: str) -> list[Any]:
    """A sort key that puts `s2` before `s10`."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [[int(part) if i % 2 else part for i, part in enumerate(parts)], name]


def is_litter(name: str) -> bool:
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in _LITTER


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [e for e in entries if not is_litter(e.name)]


def subfolders(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise OneClassError(f"There is no folder {folder}. Check the path.")
    names = sorted((e.name for e in _entries(folder) if e.is_dir()), key=natural_order)
    return {name: folder / name for name in names}


def child(folder: Path, *spellings: str) -> Path | None:
    """The entry of `folder` with one of these names, in any letter case."""
    found = {e.name.casefold(): Path(e) for e in _entries(folder)} if folder.is_dir() else {}
    return next((found[s.casefold()] for s in spellings if s.casefold() in found), None)


def walk(
    folder: Path | str, suffixes: tuple[str, ...], _above: tuple[str, ...] = ()
) -> Iterator[str]:
    """Files with these suffixes at any depth, in a fixed order, less system litter."""
    real = os.path.realpath(folder)
    if real in _above:  # a link back up
        return
    for entry in sorted(_entries(folder), key=lambda entry: entry.name):
        if entry.is_dir() and not os.access(entry, os.R_OK):
            yield entry.path  # to be reported as unreadable, which spares the rest
        elif entry.is_dir():
            yield from walk(entry.path, suffixes, (*_above, real))
        elif entry.name.lower().endswith(suffixes):
            yield entry.path


def fingerprint(value: Any) -> str:
    """A hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def file_name(text: str) -> str:
    """A safe file name that no other text maps to, even where letter case is ignored."""
    safe = re.sub(r"[^\w-]+", "_", text, flags=re.ASCII).strip("_-")[-80:]
    return text if text and text == safe.lower() else f"{safe}-{fingerprint(text)[:8]}"
