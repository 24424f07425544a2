"""Weights & Biases. It never prompts, never hangs, and never costs a result."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from netrc import NetrcParseError, netrc
from pathlib import Path
from typing import Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import PositiveFloat

from oneclass.errors import first_line
from oneclass.reporting import pages, pictures
from oneclass.reporting.results import TargetResult
from oneclass.reporting.tables import Table
from oneclass.runtime import progress

_FLAT_KEYS = ("method", "backbone", "dataset", "protocol", "seed")


@dataclass
class Tracker:
    """`logger=none`: told everything, keeps nothing."""

    @contextmanager
    def session(
        self, about: dict[str, Any], folder: Path, group: str | None, public: bool
    ) -> Iterator[None]:
        """One job. `public` says whether its images belong to a public dataset."""
        yield

    def loss(self, target: str, step: int, value: float) -> None:
        pass

    def results(self, summary: dict[str, Any], results: Sequence[TargetResult]) -> None:
        pass

    def comparison(self, table: Table, folder: Path, group: str) -> None:
        pass


@dataclass
class WandbTracker(Tracker):
    project: str | None
    mode: Literal["online", "offline", "disabled"] | None
    group: str | None
    upload_images: bool
    timeout: PositiveFloat

    _unreachable: ClassVar[bool] = False  # so that a sweep waits for a dead server only once

    def __post_init__(self) -> None:
        self._run: Any = None
        self._broken = False
        self._curves: set[str] = set()

    @contextmanager
    def session(
        self, about: dict[str, Any], folder: Path, group: str | None, public: bool
    ) -> Iterator[None]:
        flat = {key: about[key] for key in _FLAT_KEYS}
        name = "{method}-{backbone}-{dataset}-seed{seed}".format(**flat)
        self.upload_images |= public
        with self._recording(folder, group, name, "train", flat | {"settings": about["settings"]}):
            yield

    def loss(self, target: str, step: int, value: float) -> None:
        with self._guard():
            if run := self._started():
                name = f"loss/{target.replace('*', '_')}"  # to W&B a star is a pattern
                if name not in self._curves:
                    self._curves.add(name)
                    run.define_metric(name, step_metric="train_step")
                run.log({name: value, "train_step": step})

    def results(self, summary: dict[str, Any], results: Sequence[TargetResult]) -> None:
        with self._guard():
            if run := self._started():
                run.log(self._figures(summary) | self._charts(results))

    def comparison(self, table: Table, folder: Path, group: str) -> None:
        with self._recording(folder, group, "summary", "summary", {}), self._guard():
            if run := self._started():
                run.log({"comparison": _table(table.records)})

    @staticmethod
    def _figures(summary: dict[str, Any]) -> dict[str, Any]:
        figures = {name: value for name, value in summary.items() if isinstance(value, float)}
        targets = summary["targets"]
        return (
            figures
            | {f"auroc/{target}": found["auroc"] for target, found in targets.items()}
            | {f"seconds/{step}": value for step, value in summary["seconds"].items()}
            | {"targets": _table([{"target": target} | found for target, found in targets.items()])}
        )

    def _charts(self, results: Sequence[TargetResult]) -> dict[str, Any]:
        import wandb

        curves = {r.target: r.roc["score"] for r in results}
        charts: dict[str, Any] = {"roc": _lines(curves, "ROC", "false-positive rate")}
        if parts := [name for name in results[0].metrics if name.startswith("auroc_")]:
            curves = {f"{r.target} {k}": v for r in results for k, v in pages.curves_of(r).items()}
            charts["roc_by_score"] = _lines(curves, "ROC by score", "false-positive rate")
            bars = [
                {"score": f"{r.target} {p}", "auroc": r.metrics[p]} for r in results for p in parts
            ]
            charts["auroc_by_score"] = wandb.plot.bar(
                _table(bars), "score", "auroc", "AUROC by target and score"
            )
        if results[0].auroc_by_alpha:
            curves = {r.target: r.auroc_by_alpha for r in results}
            charts["auroc_by_alpha"] = _lines(curves, "AUROC against α (analysis only)", "α")
        if self.upload_images and "reconstructions" in results[0].pictures:
            charts["reconstructions"] = [
                wandb.Image(pictures.from_data_uri(sheet), caption=f"{r.target}: {kind}")
                for r in results
                for kind, sheet in r.pictures["reconstructions"].items()
            ]
        return charts

    @contextmanager
    def _recording(
        self, folder: Path, group: str | None, name: str, kind: str, config: dict[str, Any]
    ) -> Iterator[None]:
        """The run starts with the first thing logged, so a finished job adds none."""
        self._folder = folder
        self._identity: dict[str, Any] = {
            "project": self.project or os.environ.get("WANDB_PROJECT") or "oneclass",
            "group": self.group or os.environ.get("WANDB_RUN_GROUP") or group,
            "name": name,
            "job_type": kind,
            "config": config,
        }
        staging, exit_code = os.environ.get("WANDB_DATA_DIR"), 1
        os.environ["WANDB_DATA_DIR"] = staging or str(folder.absolute() / "wandb")
        try:
            yield
            exit_code = 0
        finally:
            with self._guard():
                if self._run:
                    self._run.finish(exit_code)
            self._run = None
            if not staging:
                del os.environ["WANDB_DATA_DIR"]

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._broken = True
            progress.say(f"W&B failed, and the run goes on without it: {_without_key(error)}")

    def _started(self) -> Any:
        mode = self.mode or os.environ.get("WANDB_MODE") or "online"
        if self._broken or mode == "disabled":
            return None
        if self._run is None and mode == "online" and _has_key() and not self._unreachable:
            try:
                self._run = self._init("online")
            except Exception as error:
                WandbTracker._unreachable = True
                progress.say(f"Can't use W&B online ({_without_key(error)}). Logging offline.")
        self._run = self._run or self._init("offline")
        return self._run

    def _init(self, mode: Literal["online", "offline"]) -> Any:
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        import wandb

        settings = wandb.Settings(
            mode=mode,
            silent=True,
            console="off",  # it would upload the names of the user's files
            disable_git=True,
            save_code=False,
            init_timeout=self.timeout,
            login_timeout=self.timeout,
            finish_timeout=12 * self.timeout,
            x_disable_meta=True,
            x_disable_stats=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
            x_stats_coreweave_metadata_base_url="http://127.0.0.1:9",  # not a cloud's metadata
        )
        return wandb.init(
            dir=self._folder, settings=settings, reinit="create_new", **self._identity
        )


def _has_key() -> bool:
    """In the environment, or where `wandb login` leaves it."""
    host = urlsplit(os.environ.get("WANDB_BASE_URL") or "https://api.wandb.ai").netloc
    with suppress(OSError, NetrcParseError):
        if host in netrc(os.environ.get("NETRC")).hosts:
            return True
    return bool(os.environ.get("WANDB_API_KEY"))


def _without_key(error: Exception) -> str:
    key = os.environ.get("WANDB_API_KEY")
    return first_line(Exception(str(error).replace(key, "...")) if key else error)


def _table(records: Sequence[dict[str, Any]]) -> Any:
    import wandb

    columns: list[Any] = list(dict.fromkeys(key for record in records for key in record))
    return wandb.Table(columns, [[record.get(key) for key in columns] for record in records])


def _lines(curves: dict[str, list[list[float]]], title: str, x_name: str) -> Any:
    import wandb

    # W&B checks each row in Python, so many curves get fewer points each.
    most = max(2000 // len(curves), 12)
    kept = [[*points[: -1 : -(-len(points) // most)], points[-1]] for points in curves.values()]
    xs, ys = ([[point[axis] for point in points] for points in kept] for axis in (0, 1))
    return wandb.plot.line_series(xs, ys, list(curves), title, x_name)
