"""The paths that a command is given."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from oneclass.errors import OneClassError
from oneclass.runtime import files, progress

if TYPE_CHECKING:
    from oneclass.images.sources import Source


def check_output(path: Path, suffixes: tuple[str, ...]) -> None:
    """Before the work, not after. A slip such as `--csv *.png` must not cost an image."""
    if path.is_dir():
        raise OneClassError(
            f"{path} is a folder. Name a file, such as {path / ('out' + suffixes[0])}."
        )
    if path.exists() and path.suffix.lower() not in suffixes:
        raise OneClassError(
            f"{path} exists and is not a {suffixes[0]} file, so it stays. Choose another name."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise OneClassError(f"Can't write into {path.parent}. Choose another folder.")


def images_in(paths: list[str]) -> "Iterator[tuple[str, Source]]":
    """Each image with the argument that it came from. A shell glob brings litter along."""
    from oneclass.images.sources import IMAGE_SUFFIXES, as_sources

    def wanted(path: str) -> bool:
        if os.path.isdir(path):
            return not files.is_litter(os.path.basename(path)) and any(
                files.walk(path, IMAGE_SUFFIXES)
            )
        image = path.lower().endswith(IMAGE_SUFFIXES) and not files.is_litter(
            os.path.basename(path)
        )
        return image or not os.path.exists(path)  # a mistyped name must be reported

    kept = list(filter(wanted, paths)) if len(paths) > 1 else paths
    if not kept:
        raise OneClassError(f"There are no images in {paths[0]} or the other paths. Check them.")
    if ignored := len(paths) - len(kept):
        first = next(path for path in paths if not wanted(path))
        progress.say(f"Ignoring {ignored} path(s) without images, such as {printable(first)}")
    return ((path, source) for path in kept for source in as_sources(path))


def printable(name: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)
