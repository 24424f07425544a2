"""What comes from the environment and from `.env`."""

import os
from pathlib import Path

import platformdirs
from dotenv import dotenv_values


def variables() -> dict[str, str]:
    """The shell's variables over those of `./.env`, without the empty ones."""
    # `.env` may belong to another program too: only our own names are taken from it.
    ours = ("ONECLASS_", "WANDB_", "HF_")
    saved = dotenv_values(".env", encoding="utf-8-sig")
    found = {name: value for name, value in saved.items() if value and name.startswith(ours)}
    return found | {name: value for name, value in os.environ.items() if value}


def data_dir() -> Path:
    folder = variables().get("ONECLASS_DATA_DIR", platformdirs.user_data_dir("oneclass"))
    return Path(folder).expanduser()


def cache_dir() -> Path:
    folder = variables().get("ONECLASS_CACHE_DIR", platformdirs.user_cache_dir("oneclass"))
    return Path(folder).expanduser()
