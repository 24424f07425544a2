"""What comes from the environment and from `.env`."""

import os
from pathlib import Path

import platformdirs
from dotenv import dotenv_values

# `.env` may belong to another program too: only these names are taken from it.
_OURS = ("ONECLASS_", "WANDB_", "HF_")


def variables() -> dict[str, str]:
    """The shell's variables over those of `./.env`, without the empty ones."""
    saved = dotenv_values(".env", encoding="utf-8-sig")
    found = {name: value for name, value in saved.items() if value and name.startswith(_OURS)}
    return found | {name: value for name, value in os.environ.items() if value}


def export() -> None:
    """For W&B and the model hub, which read their own variables and reject empty ones."""
    for name in [
        name for name, value in os.environ.items() if name.startswith(_OURS) and not value
    ]:
        del os.environ[name]
    os.environ.update(variables())


def data_dir() -> Path:
    folder = variables().get("ONECLASS_DATA_DIR", platformdirs.user_data_dir("oneclass"))
    return Path(folder).expanduser()


def cache_dir() -> Path:
    folder = variables().get("ONECLASS_CACHE_DIR", platformdirs.user_cache_dir("oneclass"))
    return Path(folder).expanduser()
