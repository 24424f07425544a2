"""`oneclass train`: Hydra's entry point, and the summing up of a sweep.

Jobs raise. Only the entry point sums up and exits, since Hydra skips `on_multirun_end` after a
failure and `sys.exit` in a job would end the sweep.
"""

import argparse
import os
import re
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import hydra
import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.experimental.callback import Callback
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from oneclass import config, plugins
from oneclass.errors import OneClassError, explain, first_line, unknown
from oneclass.experiments.folder import FAILURE, settings_of
from oneclass.reporting import privacy
from oneclass.runtime import files, progress

_PATH_SETTINGS = re.compile(
    r"\+*(dataset\.((voc_)?root|split_file)|backbone\.weights"
    r"|output_dir|cache_dir|hydra\.(run|sweep)\.dir)"
)
_MULTIRUN = {"-m", "--multirun"}
_NAMED = ("method", "backbone", "dataset")


def _job_folder(*, _root_: DictConfig) -> str:
    settings = {key: _root_[key] for key in map(str, _root_) if key != "hydra"}
    plain = {
        k: OmegaConf.to_container(v, resolve=True) if OmegaConf.is_config(v) else v
        for k, v in settings.items()
    }
    chosen = [_root_.hydra.runtime.choices[group] for group in _NAMED]
    digest = files.fingerprint(settings_of(plain))[:8]
    return files.file_name("-".join([*chosen, f"seed{_root_.seed}", digest]))


def _first_set(*values: Any) -> str:
    return os.path.expanduser(next(str(value) for value in values if value is not None))


class _PluginFolders(SearchPathPlugin):
    """Shows Hydra the `conf` folders of our plug-ins."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in config.folders()[1:]:
            search_path.append("plug-in", f"file://{folder}")


class Sweep(Callback):
    """Remembers the sweep that this process has started."""

    current: ClassVar[DictConfig | None] = None

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        Sweep.current = config
        for old in Path(config.hydra.sweep.dir).glob(f"*/{FAILURE}"):
            old.unlink()


def record_failure(folder: Path, overrides: list[str], reason: str) -> None:
    with suppress(OSError):  # on a full disk, the message on standard error has to do
        shown = " ".join(override for override in overrides if not override.startswith("hydra"))
        files.write_text(folder / FAILURE, f"{shown}\n{reason}\n")


class _SingleRunFailed(BaseException):
    """Carries a single run's error out. Hydra would put a line of its own before the message."""


def job(composed: DictConfig, named_plugins: list[str]) -> None:
    """Run one job, in this process or in one that a launcher has started."""
    state = HydraConfig.get()
    in_sweep = state.mode == RunMode.MULTIRUN
    folder = Path(state.runtime.output_dir)
    try:
        settings = config.resolved(composed)
        if (chosen := config.Options.of(settings).output_dir) and not in_sweep:
            folder = chosen.expanduser().absolute()
        from oneclass.runtime import process

        process.prepare()
        # Only now, so that mistakes and --help are quick.
        from oneclass.experiments import run as experiment

        for plugin in named_plugins:
            plugins.load_plugin(plugin)
        for choice in state.runtime.choices.items():
            config.refuse_namesakes(*choice)
        names = {group: state.runtime.choices[group] for group in _NAMED}
        group = privacy.alias(Path(state.sweep.dir)) if in_sweep else None
        experiment.run(experiment.Job(settings, names, folder, group, named_plugins))
    except Exception as error:
        if not in_sweep:
            raise _SingleRunFailed from error
        reason = explain(error)
        progress.say(f"{folder.name} failed: {reason or traceback.format_exc()}")
        record_failure(folder, list(state.overrides.task), reason or repr(error))
        # A fresh error, as Hydra keeps it: the first one's frames would keep the job's memory.
        failure = reason or repr(error)
    else:
        return
    raise OneClassError(failure)


def _quoted(argument: str, sweeping: bool) -> str:
    """Quote a path for Hydra, whose grammar has uses for brackets and commas, and none for ü."""
    key, equals, value = argument.partition("=")
    if not (equals and _PATH_SETTINGS.fullmatch(key)) or value == "null" or "${" in value:
        return argument
    if value[:1] in ("'", '"'):
        return argument
    several = (
        sweeping
        and key.lstrip("+").startswith(("dataset", "backbone"))
        and not os.path.exists(value)
    )
    # Hydra takes backslashes as they are, but for those before a quotation mark.
    paths = (
        re.sub(r"(\\*)('|$)", lambda m: 2 * m[1] + ("\\'" if m[2] else ""), path)
        for path in (value.split(",") if several else [value])
    )
    return f"{key}=" + ",".join(f"'{path}'" for path in paths)


def _left_to_the_jobs(arguments: list[str]) -> list[str]:
    """Have each job check the settings of a swept group. Hydra would try its default choice."""
    pairs = (argument.partition("=") for argument in arguments)
    swept = tuple(
        f"{key}." for key, _, value in pairs if key in _NAMED and re.search("[,(]", value)
    )
    return [f"++{argument}" if argument.startswith(swept) else argument for argument in arguments]


def _unknown_setting(missing: OmegaConfBaseException) -> OneClassError:
    name = str(missing.full_key)
    prefix = name.removesuffix(str(missing.key))
    known = (f"{prefix}{key}" for key in missing.parent_node or () if key != "_target_")
    group = prefix.partition(".")[0]
    more = f" Another {group}= has other settings." if group in _NAMED else ""
    return OneClassError(f"{unknown('setting', name, known)}{more}")


def _in_plain_words(error: Exception) -> Exception:
    """Turn an error of Hydra's into one that names the setting and the remedy."""
    text, cause = str(error), error.__cause__
    if isinstance(error, MissingConfigException):
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if "submitit" in name:
            return OneClassError(
                "Slurm needs an extra. Install it: pip install hydra-submitit-launcher"
            )
        return unknown(group or "config", name, error.options or config.choices(group))
    if isinstance(error, yaml.YAMLError):
        return config.malformed(error)
    if isinstance(error, OverrideParseException):
        return OneClassError(
            f"Can't read {error.override!r}. Write key=value, and quote a value that has spaces, "
            "commas, brackets or accents once for the shell and once for Hydra: "
            "\"targets=['café','a b']\""
        )
    if text.startswith("Could not override") and isinstance(cause, OmegaConfBaseException):
        return _unknown_setting(cause)
    if isinstance(error, HydraException | OmegaConfBaseException):
        return (
            cause
            if isinstance(cause, OneClassError)
            else OneClassError(text.strip() or first_line(error))
        )
    return error


def main(arguments: list[str]) -> None:
    OmegaConf.register_new_resolver("first_set", _first_set, replace=True)
    OmegaConf.register_new_resolver("job_folder", _job_folder, replace=True)
    # Hydra takes -m only before or after all the overrides. People put it anywhere.
    arguments = sorted(arguments, key=lambda argument: argument not in _MULTIRUN)
    sweeping = bool(_MULTIRUN & set(arguments))
    arguments = _left_to_the_jobs(arguments) if sweeping else arguments
    sys.argv = ["oneclass train", *(_quoted(argument, sweeping) for argument in arguments)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves errors to us
    Sweep.current, failure = None, None
    Plugins.instance().register(_PluginFolders)
    named = plugins.named()
    try:
        # Hydra 1.3 gives one flag a lazy help text, which argparse refuses from Python 3.14 on.
        with mock.patch.object(argparse.ArgumentParser, "_check_help", create=True):
            hydra.main(str(config.FOLDER), "config", version_base="1.3")(lambda c: job(c, named))()
    except _SingleRunFailed as carrier:
        failure = carrier.__cause__
    except Exception as error:
        failure = _in_plain_words(error)
    if Sweep.current is not None:
        failure = _summarise(Sweep.current) or failure
    if failure:
        raise failure


def _summarise(sweep: DictConfig) -> OneClassError | None:
    from oneclass.reporting import compare

    folder = Path(sweep.hydra.sweep.dir)
    if any(folder.glob("*/metrics.json")):
        print(compare.table([folder]).render("text"), flush=True)
        tracker = config.build(config.resolved(sweep.logger), "logger")
        tracker.comparison(folder, privacy.alias(folder))
    failures = [
        f"  {path.parent.name}: {reason}\n    ({overrides})"
        for path in sorted(folder.glob(f"*/{FAILURE}"))
        for overrides, _, reason in [path.read_text(encoding="utf-8").strip("\n").partition("\n")]
    ]
    if not failures:
        return None
    retry = f"Run the same command with hydra.sweep.dir={folder} to retry only these."
    return OneClassError("\n".join([f"{len(failures)} job(s) failed:", *failures, retry]))
