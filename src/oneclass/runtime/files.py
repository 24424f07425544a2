"""Finding, naming and safely writing files."""

import hashlib
import json
import os
import re
import socket
import stat
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from oneclass.errors import OneClassError

if sys.platform != "win32":
    import fcntl

_LITTER = {"__macosx", "@eadir", "lost+found", "$recycle.bin", "system volume information"}
_SCRATCH = f".{'[0-9a-f]' * 32}.part"
_HOST = hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]  # starts a scratch name
_tidied: set[Path] = set()
_OWN_PICTURE = re.compile(r"-[0-9a-f]{10}\.(heatmap|mask)\.png$")  # as `oneclass score` names them


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only once it is whole, with `path`'s permissions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if durable or path.parent not in _tidied:  # the others come by the thousand
        _tidied.add(path.parent)
        _remove_abandoned(path.parent)
    scratch = path.with_name(f".{_HOST}{uuid.uuid4().hex[8:]}.part")
    with _folder_lock(path.parent, exclusive=False), writing_to(path):
        try:
            mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
            if mode is not None:
                scratch.touch(0o600)  # private content is never open to others
            yield scratch
            if durable:
                with scratch.open("r+b") as file:
                    os.fsync(file.fileno())
            if mode is not None:
                with suppress(OSError):  # FAT and some network drives have no modes
                    scratch.chmod(mode)
            scratch.replace(path)
        except OSError as error:
            if error.filename == str(scratch):
                error.filename, error.filename2 = str(path), None
            raise
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Name `path` in an OSError that names no file, as that of a full disk does not."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


@contextmanager
def _folder_lock(folder: Path, exclusive: bool) -> Iterator[bool]:
    """Try to lock the folder, and yield whether that worked. A killed process's lock lapses."""
    with ExitStack() as held:
        locked = False
        with suppress(OSError):  # not every system can open or lock a folder
            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            kind = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
            for attempt in range(1 if exclusive else 20):  # an exclusive lock is held only briefly
                if attempt:
                    time.sleep(0.005)
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
                    locked = True
                    break
        yield locked


def _remove_abandoned(folder: Path) -> None:
    """Remove the scratch files of killed writers, unless someone is writing into the folder.

    Another machine's lock can't be seen from here, so its files are given a day.
    """
    if not (found := list(folder.glob(_SCRATCH))):
        return
    with _folder_lock(folder, exclusive=True) as idle:
        if not idle:
            return
    for path in found:
        with suppress(OSError):  # finished meanwhile, or another user's
            if path.name.startswith(f".{_HOST}") or time.time() - path.stat().st_mtime > 86400:
                path.unlink()


def remove_leftovers(folder: Path) -> None:
    """Remove every scratch file. The caller must have the folder to itself."""
    for path in folder.glob(_SCRATCH):
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def natural_order(name: str) -> list[Any]:
    """A sort key that puts `s2` before `s10`."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [[int(part) if i % 2 else part for i, part in enumerate(parts)], name]


def is_litter(name: str) -> bool:
    """Tell whether a name is hidden, a system's own, or that of a heat map or mask of ours."""
    hidden = name.startswith(".") and name not in (".", "..")
    return hidden or name.lower() in _LITTER or bool(_OWN_PICTURE.search(name))


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [e for e in entries if not is_litter(e.name)]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # `is_dir` raises on a link to itself.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _is_lost_folder(entry: os.DirEntry[str]) -> bool:
    """Say whether this is a broken link that, having no file's suffix, may have held images."""
    broken = entry.is_symlink() and not os.path.exists(entry)
    return broken and not re.search(r"\.[a-zA-Z]\w{1,3}$", entry.name)


def subfolders(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise OneClassError(f"There is no folder {folder}. Check the path.")
    entries = _entries(folder)
    if lost := next(filter(_is_lost_folder, entries), None):
        raise OneClassError(f"{lost.path} is a link that leads nowhere. Repair or remove it.")
    names = sorted((e.name for e in entries if _is_folder(e)), key=natural_order)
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
        if _is_lost_folder(entry) or (_is_folder(entry) and not os.access(entry, os.R_OK)):
            yield entry.path  # to be reported as unreadable, which spares the rest
        elif _is_folder(entry):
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
