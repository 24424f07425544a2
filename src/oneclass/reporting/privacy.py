"""Replace local paths in what leaves the machine."""

import os
from pathlib import Path, PurePath
from typing import Any

from oneclass.runtime import files


def alias(path: Path) -> str:
    """Name a path by its last part and a hash of the whole, as in `bottle-3fa2c1`."""
    path = Path(os.path.expanduser(path)).resolve()
    is_home = path == Path(os.path.expanduser("~")).resolve()  # whose last part is the user's name
    return f"{'home' if is_home else path.name}-{files.fingerprint(str(path))[:6]}"


def without_paths(value: Any) -> Any:
    """Copy settings, with an alias for each path that leads out of the working folder."""
    if isinstance(value, dict):
        return {key: without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_paths, value))
    if isinstance(value, str) and (value.startswith(("~", "..")) or PurePath(value).anchor):
        return alias(Path(value))
    return value
