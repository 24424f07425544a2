"""Start and end a Weights & Biases run, with W&B's own mode and login and no machine details."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from oneclass.errors import first_line
from oneclass.runtime import progress

Mode = Literal["online", "offline", "disabled"]

_PRIVATE: dict[str, Any] = {
    "host": "",  # None would be filled in with this machine's name
    "program": "oneclass",  # and this with the script's absolute path
    "docker": "",
    "console": "off",  # it would upload the names of the user's files
    "disable_git": True,
    "save_code": False,
    "disable_job_creation": True,
    "sagemaker_disable": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "x_stats_coreweave_metadata_base_url": "http://127.0.0.1:9",  # not a cloud's metadata
}

_unreachable: set[str] = set()  # so that a sweep waits for a dead server only once


@contextmanager
def client(mode: Mode | None, timeout: float) -> Iterator[Any]:
    """Start W&B's client, and yield the settings that it found in its files and variables."""
    os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
    import wandb

    ours: dict[str, Any] = _PRIVATE | ({"mode": mode} if mode else {})
    ours |= {"init_timeout": timeout, "login_timeout": timeout, "finish_timeout": 12 * timeout}
    try:
        yield wandb.setup(wandb.Settings(silent=True, **ours)).settings
    finally:
        wandb.teardown()  # so that the next job reads the settings afresh


def start(settings: Any, folder: Path, **identity: Any) -> Any:
    """Start a run in the client's mode, or offline if that lacks a login or a server."""
    import wandb

    options = {"dir": folder, "reinit": "create_new", **identity}
    server = settings.base_url
    if settings.mode in ("online", "shared") and server not in _unreachable:
        try:
            if wandb.login(prompt=False, verify=False):
                return wandb.init(**options)
            progress.say("Not logged in to W&B, so logging offline. `wandb login` changes that.")
        except Exception as error:
            _unreachable.add(server)
            progress.say(f"Can't use W&B online ({without_key(error)}). Logging offline.")
    return wandb.init(mode="offline", **options)


def without_key(error: Exception) -> str:
    """Quote an error, with the API key blanked out."""
    key = os.environ.get("WANDB_API_KEY")
    return first_line(Exception(str(error).replace(key, "...")) if key else error)
