"""Run one experiment: build its tasks from the config, then fit and test each target."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from oneclass import config, load_plugin
from oneclass.datasets.base import ImageDataModule
from oneclass.detector import Detector, fitting
from oneclass.errors import unknown
from oneclass.experiments import evaluation, protocols, provenance
from oneclass.experiments.folder import RunFolder, settings_of
from oneclass.experiments.protocols import Task
from oneclass.features.cache import FeatureCache
from oneclass.methods.base import Method
from oneclass.methods.context import TrainerSettings, Training
from oneclass.reporting import pages, results, tables
from oneclass.reporting.results import TargetResult
from oneclass.reporting.tracking import Tracker
from oneclass.runtime import distributed, files, progress

_Fit = tuple[fitting.Fitted, dict[str, int]]  # and the tally of its training


@dataclass(frozen=True)
class Job:
    config: config.Config
    names: dict[str, str]  # of the method, backbone and dataset chosen
    folder: Path
    group: str | None = None  # of its sweep
    plugins: Sequence[str] = ()  # that the user named


def run(job: Job) -> None:
    options = config.Options.of(job.config)
    trainer = config.call(TrainerSettings, job.config["trainer"], "trainer.")
    with RunFolder(job.folder).claimed(job.config, options.overwrite):
        if trainer.processes > 1:
            distributed.launch(_run, (job,), trainer.processes, trainer.device.type == "cuda")
        else:
            _run(job)


def _run(job: Job) -> None:
    for plugin in job.plugins:  # DDP's processes start afresh
        load_plugin(plugin)
    _Experiment(job).run()


class _Experiment:
    def __init__(self, job: Job) -> None:
        """Build the parts, the cheap ones first, so that a mistake shows before weights load."""
        self.job, self.folder = job, RunFolder(job.folder)
        self.is_main_process = distributed.rank() == 0
        self.options = config.Options.of(job.config)
        self.trainer = config.call(TrainerSettings, job.config["trainer"], "trainer.")
        self.method: Method = config.build(job.config["method"], "method")
        tracker = config.build(job.config["logger"], "logger")
        self.tracker: Tracker = tracker if self.is_main_process else Tracker()

        self.data: ImageDataModule = config.build(
            job.config["dataset"], "dataset", seed=self.options.seed
        )
        self.data.prepare_data()
        self.data.setup("fit")
        protocol = job.config["protocol"]["name"]
        if protocol not in protocols.BY_NAME:
            raise unknown("protocol", protocol, protocols.BY_NAME)
        self.tasks = protocols.tasks(
            protocols.BY_NAME[protocol], self.data, self.options.target_names
        )
        for task in self.tasks:
            self.method.check_size(sum(map(len, task.train.values())))

        backbone = self.method.backbone_from(job.config)
        self.backbone = backbone.placed(self.trainer.device, self.options.precision)
        self.cache = FeatureCache(self.options.cache_dir, self.options.cache_max_gb)
        self.about = self._describe()
        self._shared: _Fit | None = None

    def _describe(self) -> dict[str, Any]:
        """Describe the run for `oneclass compare` and W&B."""
        settings, names = settings_of(self.job.config), dict(self.job.names)
        if self.method.own_backbone():
            settings["backbone"], names["backbone"] = {}, "pixels"
        remarks = (self.method.remark(len(task.train)) for task in self.tasks)
        return names | {
            "protocol": settings["protocol"]["name"],
            "seed": self.options.seed,
            "settings": settings,
            "weights": self.backbone.digest,
            "precision": self.backbone.precision,
            "code": provenance.code_digest(self.method),
            "classes": self.data.class_sizes(),
            "data": {},  # per target, a hash of its images
            "remarks": list(dict.fromkeys(filter(None, remarks))),
        }

    def run(self) -> None:
        about = self.about
        title = "{method} on {dataset} ({backbone}, {protocol}, seed {seed})".format(**about)
        if self.is_main_process:
            progress.say("\n".join([title, *about["remarks"]]))
        with self.tracker.session(about, self.job.folder, self.job.group, self.data.public):
            done = [self._target(task, number) for number, task in enumerate(self.tasks, 1)]
            self.cache.trim()
            if not self.is_main_process:
                return
            summary = results.summary_of(done, about)
            if not self.folder.is_complete(summary):
                self.folder.supersede()
                self.folder.save_run(summary, done, pages.run_report(title, summary, done))
                self.tracker.results(summary, done)
        for name, reason in summary["unreadable"].items():
            progress.say(f"Skipped {name}: {reason}")
        if self.options.save_maps and not done[0].pictures.get("heat_range"):
            progress.say(f"{about['method']} makes no heat maps, so none were saved.")
        if self.job.group is None:
            print(tables.per_target(summary).render("text"))
        print(f"Report: {self.job.folder / 'report.html'}", flush=True)

    def _fingerprint(self, task: Task) -> str:
        """Hash all that decides a target's result, and note its images' hash in `about`."""
        parts = [*task.train.values(), task.normal, task.anomalous]
        parts.append([mask for image in task.anomalous for mask in self.data.masks.get(image, ())])
        with progress.bar("Reading", sum(map(len, parts))) as bar:
            content = []
            for part in parts:
                content.append([(image.name, image.digest) for image in part])
                bar.update(len(part))
        self.about["data"][task.target] = data = files.fingerprint(content)
        return self._with_origin(task.target, data)

    def _with_origin(self, name: str, data: str) -> str:
        origin = [self.about[key] for key in ("settings", "weights", "precision", "code")]
        return files.fingerprint([*origin, name, data])

    def _target(self, task: Task, number: int) -> TargetResult:
        fingerprint = self._fingerprint(task)
        result = earlier = self.folder.finished(task.target, fingerprint)
        if earlier is None and self.is_main_process:
            self.folder.supersede()
            self.folder.discard_maps(task.target)
        if earlier and self._lacks_files(task, earlier):
            result = None
        label = f"[{number}/{len(self.tasks)}] {task.target}"
        if all(distributed.gather(result is not None)):
            assert result
            label += " (already done)"
        else:
            result = self._fit_and_test(task, fingerprint, label)
            if self.is_main_process:
                if earlier and earlier.scores != result.scores:  # as on other hardware
                    self.folder.supersede()
                self.folder.save_target(result)
        if self.is_main_process:
            progress.say(f"{label}: AUROC {result.metrics['auroc']:.4f}")
        return result

    def _lacks_files(self, task: Task, result: TargetResult) -> bool:
        """Tell whether a finished target has yet to write a file that is now asked for."""
        wanted = [self.folder.detector(task.model_name)] if self.options.save_detectors else []
        if self.options.save_maps and result.pictures.get("heat_range"):
            wanted.append(self.folder.maps(task.target))
        return not all(path.exists() for path in wanted)

    def _fit(self, task: Task, fingerprint: str, label: str) -> _Fit:
        if task.shared_model:  # its checkpoint has to serve whichever target continues the run
            images = [image.digest for images in task.train.values() for image in images]
            fingerprint = self._with_origin(task.shared_model, files.fingerprint(images))
        training = Training(
            self.trainer,
            self.backbone,
            self.options.seed,
            checkpoint=self.folder.checkpoint(fingerprint),
            report_loss=partial(self.tracker.loss, task.model_name),
            description=task.shared_model or label,
        )
        if not self.options.save_detectors:
            return fitting.fit_model(self.method, task.train, training, self.cache), training.tally
        examples, rate = fitting.Examples(task.train), self.options.false_alarm_rate
        fitted = fitting.fit_calibrated(self.method, examples, training, self.cache, rate)
        if self.is_main_process:
            Detector.of(fitted, self.about["method"]).save(self.folder.detector(task.model_name))
        return fitted, training.tally

    def _fit_and_test(self, task: Task, fingerprint: str, label: str) -> TargetResult:
        start, before = time.perf_counter(), self.cache.seconds
        fitted, tally = self._shared or self._fit(task, fingerprint, label)
        self._shared = (fitted, tally) if task.shared_model else None
        fit_seconds = time.perf_counter() - start - (self.cache.seconds - before)
        test = self.cache.get(fitted.extractor, [*task.normal, *task.anomalous], fitted.model.reads)
        start = time.perf_counter()
        result, heatmaps = evaluation.assess(task, fitted, test, self.data.masks, fingerprint)
        result.counts |= tally
        result.seconds = {
            "features": self.cache.seconds - before,
            "fit": fit_seconds,
            "score": time.perf_counter() - start,
        }
        if self.options.save_maps and heatmaps is not None and self.is_main_process:
            self.folder.save_maps(result, heatmaps)
        return result
