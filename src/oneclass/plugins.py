"""Find and import plug-ins: modules that add methods, models or datasets.

A plug-in is named by the user, or installed with an entry point. No file's content names one.
"""

import importlib
import importlib.metadata
import importlib.util
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from oneclass.errors import OneClassError, first_line

ENTRY_POINT_GROUP = "oneclass.plugins"

_named: dict[str, str] = {}  # each module, and how another process can name it


def load_plugin(plugin: str | os.PathLike[str]) -> None:
    """Import a plug-in, given as a `.py` file, a package's folder or a module's name.

    Its models can then be loaded, and the YAML files in the `conf` folder beside it be chosen.
    """
    name = module = os.fspath(plugin)
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if path.name == "__init__.py":
        path = path.parent
    if (path.suffix == ".py" and path.is_file()) or (path / "__init__.py").is_file():
        name, module = str(path), _make_importable(path)
    elif name.endswith(".py") or not _source_of(name):
        raise OneClassError(
            f"There is no plug-in {name}. Give a .py file, a folder with an __init__.py, or the "
            "name of an installed module."
        )
    with _blaming(module):
        importlib.import_module(module)
    _named[module] = name


def named() -> list[str]:
    """List the plug-ins loaded so far, as `load_plugin` takes them in another process."""
    return list(_named.values())


def import_installed() -> None:
    """Import every plug-in that has an entry point."""
    for module in _installed():
        with _blaming(module):
            importlib.import_module(module)


def conf_folders() -> list[Path]:
    """List the `conf` folders of the named and the installed plug-ins."""
    sources = filter(None, map(_source_of, (*_named, *_installed())))
    return [folder for source in sources if (folder := source.with_name("conf")).is_dir()]


@cache
def _installed() -> list[str]:
    """List the modules that entry points name. A broken one must not stop unrelated work."""
    found = []
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            if not _source_of(entry.module):
                raise OneClassError(f"The plug-in {entry.module} is missing. Install it again.")
            found.append(entry.module)
        except OneClassError as error:
            warnings.warn(str(error), stacklevel=1)
    return found


def _source_of(module: str) -> Path | None:
    """Find a module's file. Only the packages above it are imported."""
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    with _blaming(module):
        spec = importlib.util.find_spec(module)
    return Path(spec.origin).resolve() if spec and spec.origin else None


def _make_importable(path: Path) -> str:
    """Put a file's or package's folder last on the import path, and return its module's name."""
    module, source = (path.stem, path) if path.is_file() else (path.name, path / "__init__.py")
    if not module.isidentifier():
        raise OneClassError(f"Python can't import {path}. Name it with letters, digits and _ only.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    if _source_of(module) != source.resolve():
        raise OneClassError(f"{path} has the name of another module. Rename it.")
    return module


@contextmanager
def _blaming(module: str) -> Iterator[None]:
    """Turn a failed import into an error that names the plug-in, and its line if it has one."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.name == "<module>"][:1]
        where = "".join(f" at {frame.filename}, line {frame.lineno}" for frame in own)
        raise OneClassError(
            f"The plug-in {module} can't be imported{where} "
            f"({type(error).__name__}: {first_line(error)}). Repair or remove it."
        ) from error
