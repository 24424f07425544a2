"""Read settings from the environment and from `.env`."""

import os
from pathlib import Path

import platformdirs
from dotenv import dotenv_values

# `.env` may belong to another program too: only these names are taken from it.
_PREFIXES = ("ONECLASS_", "WANDB_", "HF_")


def variables() -> dict[str, str]:
    """Read the non-empty variables of the shell and of `./.env`. The shell's win."""
    saved = dotenv_values(".env", encoding="utf-8-sig")
    found = {name: value for name, value in saved.items() if value and name.startswith(_PREFIXES)}
    return found | {name: value for name, value in os.environ.items() if value}


def export() -> None:
    """Put the variables into `os.environ` for W&B and the hub, which reject empty ones."""
    for name in [
        name for name, value in os.environ.items() if name.startswith(_PREFIXES) and not value
    ]:
        del os.environ[name]
    os.environ.update(variables())


def data_dir() -> Path:
    folder = variables().get("ONECLASS_DATA_DIR", platformdirs.user_data_dir("oneclass"))
    return Path(folder).expanduser()


def cache_dir() -> Path:
    folder = variables().get("ONECLASS_CACHE_DIR", platformdirs.user_cache_dir("oneclass"))
    return Path(folder).expanduser()
