"""Read finished runs, and tell which of them differ in more than the seed."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oneclass.errors import OneClassError, first_line
from oneclass.reporting import privacy, results
from oneclass.runtime import files

Key = tuple[tuple[str, ...], str]  # the names, and the settings as JSON


@dataclass
class Run:
    folder: Path
    summary: dict[str, Any]
    model: Key  # its method and backbone
    test: Key  # its dataset and protocol

    @property
    def about(self) -> dict[str, Any]:
        return self.summary["run"]

    @property
    def metrics(self) -> list[str]:
        return results.metrics_of(self.summary)


def _flat(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif key not in ("_target_", "protocol"):
            flat[prefix + key] = value
    return flat


def _read(path: Path, hide_paths: bool) -> Run:
    try:
        summary = json.loads(path.read_bytes())
        if summary["format"] > results.FORMAT:
            raise OneClassError(f"{path} is in a newer format. Upgrade oneclass.")
        about = summary["run"]
        settings = _flat(about["settings"])
        if hide_paths:
            settings = privacy.without_paths(settings)
        data = {key: value for key, value in settings.items() if key.startswith("dataset.")}
        apart = {
            *data,
            "seed",
            "targets",
            "protocol.name",
            "backbone.weights",
            "trainer.accelerator",
        }
        model = {key: value for key, value in settings.items() if key not in apart}
        if "steps" not in next(iter(summary["targets"].values())):  # it was not trained by gradient
            model = {key: value for key, value in model.items() if not key.startswith("trainer.")}
        model["precision"] = about.get("precision", settings["precision"])  # as used, if recorded
        model["code"] = about.get("code", "unknown")[:8]
        model["weights"] = about["weights"][:8]
        data["targets"] = sorted(summary["targets"])
        data["images"] = files.fingerprint(about["classes"])[:8]
        model_key = (about["method"], about["backbone"]), json.dumps(model, sort_keys=True)
        test_key = (about["dataset"], about["protocol"]), json.dumps(data, sort_keys=True)
    except (ValueError, KeyError, TypeError, AttributeError, StopIteration) as error:
        raise OneClassError(
            f"{path} is not a run's metrics ({first_line(error)}). Move it, or name other folders."
        ) from error
    return Run(path.parent, summary, model_key, test_key)


def find(folders: Sequence[Path], hide_paths: bool = False) -> list[Run]:
    """Read every finished run under these folders."""
    paths: dict[Path, None] = {}
    for folder in folders:
        found = sorted(folder.expanduser().rglob("metrics.json"))
        if not found:
            raise OneClassError(f"There is no finished run in {folder}: it has no metrics.json.")
        paths |= dict.fromkeys(path.resolve() for path in found)
    return [_read(path, hide_paths) for path in paths]


def with_targets_pooled(runs: Sequence[Run]) -> list[Run]:
    """Put runs on different targets under one test, unless the dataset changed between them."""
    groups: dict[Key, list[Run]] = defaultdict(list)
    for run in runs:
        settings = json.loads(run.test[1])
        del settings["targets"], settings["images"]
        groups[run.test[0], json.dumps(settings)].append(run)
    pooled = []
    for key, group in groups.items():
        sizes = {pair for run in group for pair in run.about["classes"].items()}
        # Runs on the same targets have read the same classes, unless one was added or removed.
        selections = {frozenset(run.summary["targets"]) for run in group}
        agree = len(sizes) == len(dict(sizes)) and len(selections) == len({r.test for r in group})
        pooled += [replace(run, test=key) if agree else run for run in group]
    return pooled


def labels(keys: Sequence[Key]) -> dict[Key, str]:
    """Label each key with the settings in which it differs from others of the same names."""
    found = {}
    for key in keys:
        own, peers = (
            json.loads(key[1]),
            [json.loads(other[1]) for other in keys if other[0] == key[0]],
        )
        differing = [name for name in own if any(peer.get(name) != own[name] for peer in peers)]
        # A hash is worth showing only if nothing plainer tells them apart.
        plain = [name for name in differing if name not in ("weights", "images", "code")]
        if len({json.dumps([peer.get(name) for name in plain]) for peer in peers}) == len(peers):
            differing = plain
        found[key] = ", ".join(f"{name}={_short(own[name])}" for name in differing)
    return found


def _short(value: Any) -> str:
    if not isinstance(value, list):
        return "null" if value is None else str(value)
    more = f",... {len(value)} in all" if len(value) > 4 else ""
    return f"[{','.join(map(str, value[:4]))}{more}]"
