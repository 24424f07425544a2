"""Log runs to Weights & Biases. Logging never prompts, never hangs, and never costs a result."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from oneclass.reporting import compare, privacy, wandb_run
from oneclass.reporting.results import TargetResult
from oneclass.runtime import progress

_FLAT_KEYS = ("method", "backbone", "dataset", "protocol", "seed")


@dataclass
class Tracker:
    """The interface of a logger. This one, `logger=none`, logs nothing."""

    @contextmanager
    def session(
        self, about: dict[str, Any], folder: Path, group: str | None, public: bool
    ) -> Iterator[None]:
        """Scope one job. `public` says whether its images belong to a public dataset."""
        yield

    def loss(self, target: str, step: int, value: float) -> None:
        pass

    def results(self, summary: dict[str, Any], results: Sequence[TargetResult]) -> None:
        pass

    def comparison(self, folder: Path, group: str) -> None:
        """Log the table that compares the finished jobs of a sweep."""


@dataclass
class WandbTracker(Tracker):
    """Logs each job as one W&B run. `conf/logger/wandb.yaml` explains the settings."""

    project: str | None
    mode: wandb_run.Mode | None
    group: str | None
    upload_images: bool
    timeout: PositiveFloat

    def __post_init__(self) -> None:
        self._run: Any = None
        self._off = self.mode == "disabled"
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
                from oneclass.reporting.wandb_charts import charts_of, figures_of, log_tables

                run.log(figures_of(summary))
                log_tables(run, charts_of(summary, results, self.upload_images))

    def comparison(self, folder: Path, group: str) -> None:
        with self._recording(folder, group, "summary", "summary", {}), self._guard():
            if run := self._started():
                from oneclass.reporting.wandb_charts import log_tables, table_of

                table = compare.table([folder], "all", hide_paths=True)
                log_tables(run, {"comparison": table_of(table.records)})

    @contextmanager
    def _recording(
        self, folder: Path, group: str | None, name: str, kind: str, config: dict[str, Any]
    ) -> Iterator[None]:
        """Scope one run. It starts with the first thing logged, so a finished job adds none."""
        self._folder, self._sweep, self._client = folder, group, ExitStack()
        self._identity = {"name": name, "job_type": kind, "config": privacy.without_paths(config)}
        exit_code = 1
        try:
            yield
            exit_code = 0
        finally:
            with self._guard(), self._client:
                if self._run:
                    self._run.finish(exit_code)
            self._run = None

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Turn a failure of W&B into a remark, and log no more."""
        try:
            yield
        except Exception as error:
            self._off = True
            reason = wandb_run.without_key(error)
            progress.say(f"W&B failed, and the run goes on without it: {reason}")

    def _started(self) -> Any:
        """Return the run, starting it if need be, or None if nothing is to be logged."""
        if self._run is None and not self._off:
            client = wandb_run.client(self.mode, self.timeout)
            settings = self._client.enter_context(client)
            self._off = settings.mode == "disabled"
            if not self._off:
                self._run = wandb_run.start(
                    settings,
                    self._folder,
                    project=self.project or settings.project or "oneclass",
                    group=self.group or settings.run_group or self._sweep,
                    **self._identity,
                )
        return None if self._off else self._run
