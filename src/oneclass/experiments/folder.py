"""A run's folder. Each file appears whole or not at all, and `metrics.json` comes last."""

import json
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from oneclass.errors import OneClassError
from oneclass.reporting.results import TargetResult
from oneclass.reporting.tables import csv_writer, spreadsheet_text
from oneclass.runtime import files, progress

FAILURE = "failure.txt"
SHARED_MODEL = "multi_class"  # the name of a detector that serves all targets
_SUMMARIES = ("metrics.json", "scores.csv", "report.html")
_RESULTS = (*_SUMMARIES, "targets", "checkpoints", "detectors")


def settings_of(config: dict[str, Any]) -> dict[str, Any]:
    """Select the part of a config that can change a result."""
    irrelevant = {"logger", "output_dir", "overwrite", "cache_dir", "cache_max_gb"}
    irrelevant |= {"svm_subsample", "capsnet_defaults", "save_maps"}
    irrelevant |= set() if config["save_detectors"] else {"false_alarm_rate"}
    trainer = {
        key: value for key, value in config["trainer"].items() if key != "checkpoint_seconds"
    }
    return {key: value for key, value in config.items() if key not in irrelevant} | {
        "trainer": trainer
    }


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def claimed(self, config: dict[str, Any], overwrite: bool) -> Iterator[None]:
        """Hold the folder for this config. Results of the same settings stay, to be continued."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            progress.say(f"Waiting for the run that is writing to {self.path}")
            lock.acquire()
        try:
            if overwrite:
                self._clear()
            elif self._holds_other_work(config):
                raise OneClassError(
                    f"{self.path} holds results of other settings. Choose another output_dir, "
                    "or add overwrite=true to replace them."
                )
            for folder in ("", "targets", "checkpoints", "detectors", "maps"):
                files.remove_leftovers(self.path / folder)
            files.write_text(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False))
            yield
        finally:
            lock.release()

    def _holds_other_work(self, config: dict[str, Any]) -> bool:
        has_results = any((self.path / name).exists() for name in _RESULTS)
        try:
            saved = settings_of(yaml.safe_load((self.path / "config.yaml").read_bytes()))
        except FileNotFoundError:
            return has_results
        except (yaml.YAMLError, KeyError, TypeError, AttributeError):
            return True  # some other program's config.yaml
        return has_results and saved != settings_of(config)

    def _clear(self) -> None:
        for name in _SUMMARIES:
            (self.path / name).unlink(missing_ok=True)
        # Only what a run wrote: a folder of the user's own may go by one of these names.
        for saved in self.path.glob("targets/*.json"):
            (self.path / "detectors" / f"{saved.stem}.safetensors").unlink(missing_ok=True)
            (self.path / "maps" / f"{saved.stem}.npz").unlink(missing_ok=True)
            saved.unlink()
        self.detector(SHARED_MODEL).unlink(missing_ok=True)
        self._remove_checkpoints()

    def _remove_checkpoints(self) -> None:
        for path in self.path.glob(f"checkpoints/{'[0-9a-f]' * 64}.ckpt"):
            path.unlink()

    def _file(self, target: str) -> Path:
        return self.path / "targets" / f"{files.file_name(target)}.json"

    def checkpoint(self, fingerprint: str) -> Path:
        return self.path / "checkpoints" / f"{fingerprint}.ckpt"

    def detector(self, target: str) -> Path:
        return self.path / "detectors" / f"{files.file_name(target)}.safetensors"

    def maps(self, target: str) -> Path:
        return self.path / "maps" / f"{files.file_name(target)}.npz"

    def finished(self, target: str, fingerprint: str) -> TargetResult | None:
        try:
            result = TargetResult(**json.loads(self._file(target).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None
        return result if result.fingerprint == fingerprint else None

    def is_complete(self, summary: dict[str, Any]) -> bool:
        try:
            saved = json.loads((self.path / "metrics.json").read_bytes())["run"]["fingerprint"]
        except (FileNotFoundError, ValueError, KeyError):
            return False
        present = all((self.path / name).exists() for name in _SUMMARIES)
        return present and saved == summary["run"]["fingerprint"]

    def supersede(self) -> None:
        """Move a finished run's summaries into an archive, before new results replace them."""
        if not (self.path / "metrics.json").exists():
            return
        present = [path for name in _SUMMARIES if (path := self.path / name).exists()]
        archive = self.path / f"superseded-{datetime.now():%Y%m%d-%H%M%S-%f}.zip"
        with (
            files.atomic(archive) as scratch,
            zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as bundle,
        ):
            for path in present:
                bundle.write(path, path.name)
        for path in present:
            path.unlink()
        progress.say(
            f"The images, code or precision changed. Earlier results are kept in {archive}"
        )

    def save_target(self, result: TargetResult) -> None:
        files.write_text(self._file(result.target), json.dumps(vars(result)))
        self.checkpoint(result.fingerprint).unlink(missing_ok=True)

    def discard_maps(self, target: str) -> None:
        """Remove the maps of an outdated result, which would pass for the new one's."""
        if self._file(target).exists():
            self.maps(target).unlink(missing_ok=True)

    def save_maps(self, result: TargetResult, heatmaps: np.ndarray) -> None:
        """Write a target's heat maps as the model made them, in the order of `scores.csv`."""
        rows = {"image": result.images, "label": result.labels, "score": result.scores["score"]}
        with files.atomic(self.maps(result.target)) as scratch, scratch.open("wb") as file:
            np.savez(file, heatmap=heatmaps, **rows)  # type: ignore[arg-type]

    def save_run(
        self, summary: dict[str, Any], results: Sequence[TargetResult], report: str
    ) -> None:
        with csv_writer(self.path / "scores.csv") as writer:
            writer.writerow(["target", "image", "label", *results[0].scores])
            for result in results:
                target = spreadsheet_text(result.target)
                rows = zip(result.images, result.labels, *result.scores.values(), strict=True)
                writer.writerows([target, spreadsheet_text(image), *rest] for image, *rest in rows)
        files.write_text(self.path / "report.html", report)
        files.write_text(self.path / "metrics.json", json.dumps(summary, indent=2) + "\n")
        self._remove_checkpoints()
