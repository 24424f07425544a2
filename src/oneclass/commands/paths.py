"""The paths that a command is given."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from oneclass.errors import OneClassError
from oneclass.runtime import files, progress
from oneclass.runtime.progress import printable

if TYPE_CHECKING:
    from oneclass.images.sources import Source


CSV, HTML, DETECTOR = (".csv", ".txt"), (".html", ".htm"), (".safetensors",)
JSON, JSON_LINES = (".json",), (".jsonl", ".ndjson", ".json")


def require_existing(paths: Sequence[str]) -> None:
    """Refuse a mistyped input before any work."""
    for path in paths:
        require_any([path])


def require_any(paths: Sequence[str]) -> None:
    """Refuse inputs of which none exists, before a row of errors replaces earlier results."""
    if not any(os.path.exists(os.path.expanduser(path)) for path in paths):
        raise OneClassError(f"There is no folder or image {paths[0]}. Check the path.")


def check_outputs(
    detector: Path,
    outputs: Sequence[tuple[Path | None, tuple[str, ...]]],
    folders: Sequence[Path | None] = (),
) -> None:
    """Refuse outputs that would replace each other, the detector or a file of another kind."""
    wanted = [(path, suffixes) for path, suffixes in outputs if path]
    paths = [path for path, _ in wanted]
    for path in paths:
        if _is_within(path, detector.expanduser()):
            raise OneClassError(f"{path} is the detector, so it stays. Choose another name.")
    pairs = *itertools.permutations(paths, 2), *itertools.product(filter(None, folders), paths)
    for one, other in pairs:
        if _is_within(one, other):
            raise OneClassError(f"Two outputs go to {other}. Give each a name of its own.")
    for folder in filter(None, folders):
        if folder.exists() and not folder.is_dir():
            raise OneClassError(f"{folder} is a file, so it stays. Name a folder.")
    for path, suffixes in wanted:
        check_output(path, suffixes)


def _is_within(path: Path, other: Path) -> bool:
    if path.exists() and other.exists() and path.samefile(other):
        return True
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(other))


def check_output(path: Path, suffixes: tuple[str, ...]) -> None:
    """Refuse a bad output before any work. A slip such as `--csv *.png` must not cost an image."""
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


def refuse_other_weights(path: Path) -> None:
    """Keep a network's weights: `model.safetensors` is also what the model hub calls them."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
    except (SafetensorError, FileNotFoundError):
        return  # a damaged detector is there to be replaced
    if "oneclass" not in metadata:
        raise OneClassError(
            f"{path} holds weights and is not a detector, so it stays. Choose another name with -o."
        )


def sources_in(paths: list[str]) -> "Iterator[Source]":
    """Find the images in a command's arguments."""
    return (source for _, source in images_in(paths))


def images_in(paths: list[str]) -> "Iterator[tuple[str, Source]]":
    """Each image with the argument that it came from. A shell glob brings litter along."""
    from oneclass.images.sources import SUFFIXES, as_sources

    def wanted(path: str) -> bool:
        if os.path.isdir(path):
            return not files.is_litter(os.path.basename(path)) and any(files.walk(path, SUFFIXES))
        image = path.lower().endswith(SUFFIXES) and not files.is_litter(os.path.basename(path))
        return image or not os.path.exists(path)  # a mistyped name must be reported

    kept = list(filter(wanted, paths)) if len(paths) > 1 else paths
    if not kept:
        raise OneClassError(f"There are no images in {paths[0]} or the other paths. Check them.")
    if ignored := len(paths) - len(kept):
        first = next(path for path in paths if not wanted(path))
        progress.say(f"Ignoring {ignored} path(s) without images, such as {printable(first)}")
    return ((path, source) for path in kept for source in as_sources(path))
