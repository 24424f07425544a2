import csv
import importlib
import io
import json
import os
import random
import re
import resource
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import numpy as np
import psutil
import pytest
from conftest import command, metrics_in, run, run_apart, save_all, with_defaults

from hydra_plugins.oneclass_launchers.local import LocalLauncher, share_out
from oneclass.runtime import private_ops


def sweep(folder, *overrides):
    return "train", "-m", *with_defaults(overrides), f"hydra.sweep.dir={folder}"


def scores_by_job(folder):
    return {path.parent.name: path.read_text() for path in folder.glob("*/scores.csv")}


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def compared(capsys, *arguments):
    capsys.readouterr()
    run("compare", *arguments, "--format", "csv")
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def test_a_failed_job_costs_only_itself_and_a_sweep_can_grow(tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        run(*sweep(tmp_path, "method=knn,patch_knn,svdd", "targets=[0]"))
    printed = capsys.readouterr()
    assert re.findall(r"^(\w+) +pixels +[01]\.\d{3}", printed.out, re.MULTILINE) == ["knn", "svdd"]
    assert re.search(r"1 job\(s\) failed:\n +patch_knn-.*no patch features", printed.err)
    dates = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/metrics.json")}
    run(*sweep(tmp_path, "method=svdd,knn", "seed=1,0", "targets=[0]"))
    assert capsys.readouterr().err.count("already done") == 2
    assert len(scores_by_job(tmp_path)) == 4
    assert all(path.stat().st_mtime_ns == date for path, date in dates.items())


def test_a_swept_group_takes_settings_that_its_default_lacks(tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        run(*sweep(tmp_path, "method=knn,svdd", "method.k=2", "targets=[0]"))
    assert re.search(r"svdd-\S+ failed: Unknown setting 'method.k'", capsys.readouterr().err)
    (finished,) = tmp_path.glob("*/metrics.json")
    assert "k: 2" in finished.with_name("config.yaml").read_text()


def test_the_papers_nine_columns_come_from_one_command(tmp_path, capsys):
    small = (
        "backbone=pixels",
        "dataset=digits",
        "targets=[0]",
        "trainer.max_steps=2",
        "dataset.max_test=5",
    )
    run(
        "train",
        "-m",
        "experiment=occnn_paper",
        *small,
        "logger=none",
        f"hydra.sweep.dir={tmp_path}",
    )
    rows = compared(capsys, tmp_path)
    assert len({row["method"] for row in rows}) == 9
    assert not any(row["published"] for row in rows)


def test_the_slides_comparison_is_one_column_under_one_protocol(tmp_path, capsys):
    small = (
        "dataset=digits",
        "targets=[0]",
        "trainer.max_steps=2",
        "dataset.max_train=3",
        "dataset.max_test=1",
    )
    run(
        "train",
        "-m",
        "experiment=capsnet_slides",
        *small,
        "logger=none",
        f"hydra.sweep.dir={tmp_path}",
    )
    rows = compared(capsys, tmp_path)
    assert len({row["method"] for row in rows}) == 11
    assert {(row["protocol"], row["settings"]) for row in rows} == {("leave_one_out", "")}


def test_compare_averages_over_seeds_and_nothing_else(tmp_path, train, capsys, fails):
    run(*sweep(tmp_path, "method.k=1,9", "seed=0,1,2", "targets=[8]", "dataset.max_train=20"))
    repeat = train("method.k=1", "targets=[8]", "dataset.max_train=20")
    fewer, held_out = (
        train("method.k=1", "targets=[8]", o)
        for o in ("dataset.max_train=5", "protocol=leave_one_out")
    )
    rows = compared(capsys, tmp_path, repeat, fewer, held_out)
    assert sorted(row["seeds"] for row in rows) == ["1", "1", "3", "3"]
    (row,) = (row for row in rows if row["settings"] == "method.k=9, dataset.max_train=20")
    found = [metrics_in(path.parent) for path in tmp_path.glob("*/metrics.json")]
    values = [m["auroc"] for m in found if m["run"]["settings"]["method"]["k"] == 9]
    assert [float(row["auroc"]), float(row["std"])] == pytest.approx(
        [np.mean(values), np.std(values, ddof=1)]
    )
    assert float(row["low"]) < float(row["auroc"]) < float(row["high"])
    marks = {
        "md": "| knn method.k=9",
        "tex": r"dataset.max\_train",
        "html": "<td>knn method.k=9",
        "csv": "knn,pixels",
    }
    for suffix, mark in marks.items():
        run("compare", tmp_path, fewer, "-o", tmp_path / f"table.{suffix}")
        assert mark in (tmp_path / f"table.{suffix}").read_text()
    assert "no finished run" in fails(run, "compare", repeat / "targets")
    (repeat / "metrics.json").write_text("{")
    assert str(repeat) in fails(run, "compare", repeat)


OWN_CODE = {
    "own_method": """
from own_model import Centre
from oneclass.methods.base import ClosedFormMethod

class Centroid(ClosedFormMethod):
    def solve(self, train, backbone):
        return Centre(centre=train["embedding"].mean(0))
""",
    "own_model": """
from own_constants import POWER
from oneclass.models import Model

class Centre(Model):
    def forward(self, x):
        "The distance."
        return (x - self.centre).abs().pow(POWER).sum(1)
""",
    "own_constants": "POWER = 2",
}


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        (".mean(0)", ".amax(0)", True),
        (".sum(1)", ".amax(1)", True),
        ("POWER = 2", "POWER = 0.5", True),
        ('"The distance."', '"How far."  # in any norm', False),
    ],
)
def test_results_of_edited_code_are_not_averaged_with_older_ones(
    tmp_path, monkeypatch, capsys, old, new, matters
):
    def run_with(code, seeds):
        for name, text in code.items():
            (tmp_path / f"{name}.py").write_text(text)
            sys.modules.pop(name, None)  # as in a new process
        importlib.invalidate_caches()
        own = "method._target_=own_method.Centroid", "~method.k"
        run(*sweep(tmp_path / "sweep", *own, "targets=[8]", f"seed={seeds}"))
        skipped = capsys.readouterr().err.count("already done")
        return skipped, [row["seeds"] for row in compared(capsys, tmp_path / "sweep")]

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    edited = {name: text.replace(old, new) for name, text in OWN_CODE.items()}
    run_with(OWN_CODE, "0")
    assert run_with(edited, "1") == (0, ["1", "1"] if matters else ["2"])
    assert run_with(edited, "0,1") == (1 if matters else 2, ["2"])


def test_results_of_another_effective_precision_are_not_averaged(tmp_path, monkeypatch, capsys):
    common = "backbone=resnet18", "backbone.image_size=32", "trainer.accelerator=cpu", "targets=[8]"
    common += "dataset.max_train=4", "dataset.max_test=1"
    for fast, seeds, rows in [(False, "0", ["1"]), (True, "1", ["1", "1"]), (True, "0", ["2"])]:
        monkeypatch.setattr(private_ops, "has_bfloat16_instructions", lambda fast=fast: fast)
        run(*sweep(tmp_path, *common, f"seed={seeds}"))
        assert [row["seeds"] for row in compared(capsys, tmp_path)] == rows


def test_a_run_that_recorded_no_code_gets_a_row_of_its_own(tmp_path, capsys):
    run(*sweep(tmp_path, "targets=[8]", "seed=0,1"))
    path = next(tmp_path.glob("*/metrics.json"))
    summary = json.loads(path.read_text())
    del summary["run"]["code"], summary["run"]["precision"]
    path.write_text(json.dumps(summary))
    assert [row["seeds"] for row in compared(capsys, tmp_path)] == ["1", "1"]


def test_a_backbone_that_a_method_ignores_is_not_a_further_seed(tmp_path, capsys):
    run(
        *sweep(
            tmp_path, "method=dbn", "backbone=alexnet,timm", "targets=[0]", "trainer.max_steps=2"
        )
    )
    (row,) = compared(capsys, tmp_path)
    assert (row["backbone"], row["seeds"]) == ("pixels", "1")


@pytest.mark.parametrize("per_gpu", [1, 2])
def test_no_gpu_is_double_booked_when_job_lengths_differ(per_gpu):
    busy, most, lock = Counter(), Counter(), threading.Lock()

    def job(seconds):
        def work(slot):
            with lock:
                busy[slot.gpu] += 1
                most[slot.gpu] = max(most[slot.gpu], busy[slot.gpu])
            time.sleep(seconds)
            with lock:
                busy[slot.gpu] -= 1
            return seconds

        return work

    lengths = [0.2, 0.1, 0.1, 0.1, 0.1, 0.1, *[0.01, 0.03] * 8]
    assert (
        share_out(LocalLauncher([3, 5, 7], per_gpu, None).slots(22), list(map(job, lengths)))
        == lengths
    )
    assert most == {"3": per_gpu, "5": per_gpu, "7": per_gpu}


def test_slots_follow_the_visible_gpus_or_share_the_cores(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-ab")
    assert [slot.gpu for slot in LocalLauncher(None, 1, None).slots(9)] == ["4", "GPU-ab"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    slots = LocalLauncher(None, 1, 2).slots(9)
    assert [slot.gpu for slot in slots] == [None, None]
    assert sum(slot.threads for slot in slots) <= max(os.cpu_count(), 2)


def holder_of(lock):
    """The process, among those that this test started, that has the lock file open."""
    descendants = psutil.Process().children(recursive=True)
    return next(child for child in descendants if str(lock) in [f.path for f in child.open_files()])


def test_a_killed_job_costs_only_itself_and_then_continues(tmp_path):
    overrides = (
        "method=dbn",
        "seed=0,1,2",
        "targets=[0]",
        "trainer.max_steps=150",
        "trainer.checkpoint_seconds=0",
    )
    arguments = sweep(tmp_path, *overrides, "hydra/launcher=local")
    with subprocess.Popen(
        command(*arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        (checkpoint,) = wait_for(lambda: list(tmp_path.glob("*seed0*/checkpoints/*.ckpt")))
        holder_of(checkpoint.parents[1] / ".lock").kill()
        table, errors = process.communicate()
    assert process.returncode == 1
    assert re.search(r"1 job\(s\) failed:\n.*seed0.*killed", errors)
    assert "n=2" in table
    again = run_apart(*arguments)
    assert again.returncode == 0, again.stderr
    assert again.stderr.count("already done") == 2
    assert "continuing from step" in again.stderr
    assert "n=3" in again.stdout


def test_kill_9_at_random_moments_changes_no_result(tmp_path, tree):
    overrides = "method=knn,ocnn", "seed=0,1", "dataset=folder", f"dataset.root={tree}"
    overrides += "trainer.max_steps=25", "trainer.checkpoint_seconds=0"
    run(*sweep(tmp_path / "calm", *overrides))
    folder, rng = tmp_path / "rough", random.Random(0)
    arguments = sweep(folder, *overrides, f"cache_dir={tmp_path}/cache")
    for finished in (1, 4, 7):
        with subprocess.Popen(
            command(*arguments), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            wait_for(lambda: len(list(folder.glob("*/targets/*.json"))) >= finished)  # noqa: B023
            time.sleep(rng.uniform(0, 0.1))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    run(*arguments)
    assert scores_by_job(folder) == scores_by_job(tmp_path / "calm")
    assert not list(folder.rglob("*.part"))


@pytest.mark.parametrize("room", [2_000, 9_000, 20_000])
def test_a_write_that_fails_leaves_nothing_that_reads_as_whole(tmp_path, tree, room, fails):
    """A limit on file size fails a write half-way, as a full disk does."""
    overrides = (
        "dataset=folder",
        f"dataset.root={tree}",
        "backbone.image_size=8",
        "save_detectors=true",
    )
    run(*sweep(tmp_path / "roomy", *overrides))
    arguments = sweep(tmp_path / "full", *overrides, f"cache_dir={tmp_path}/cache")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        message = fails(run, *arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in message
    assert not list((tmp_path / "full").rglob("metrics.json"))
    run(*arguments)
    assert scores_by_job(tmp_path / "full") == scores_by_job(tmp_path / "roomy")


def test_ddp_in_a_sweep_scores_each_image_once_and_trains_as_one_process_does(tmp_path, digits):
    for digit in range(3):
        save_all(tmp_path / f"data/{digit}", digits[digit][:25])
    overrides = (
        "method=occnn,capsnet",
        "backbone=resnet18",
        "backbone.image_size=32",
        "targets=[0]",
        "trainer.max_steps=6",
    )
    overrides += (
        "dataset=folder",
        f"dataset.root={tmp_path}/data",
        "trainer.accelerator=cpu",
        "method.batch_size=16",
    )
    done = run_apart(
        *sweep(tmp_path / "two", *overrides, "trainer=ddp", f"cache_dir={tmp_path}/cache")
    )
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    run(*sweep(tmp_path / "one", *overrides))
    for method in ("occnn", "capsnet"):
        one, two = (
            list(csv.DictReader(next(tmp_path.glob(f"{n}/{method}*/scores.csv")).open()))
            for n in ("one", "two")
        )
        assert [row["image"] for row in two] == [row["image"] for row in one]
        assert len({row["image"] for row in two}) == len(two) == 15
        assert (
            np.corrcoef([[float(row["score"]) for row in rows] for rows in (one, two)])[0, 1] > 0.99
        )


def test_jobs_survive_submitits_round_trip(tmp_path):
    done = run_apart(*sweep(tmp_path, "targets=[0]", "hydra/launcher=submitit_local"))
    assert done.returncode == 0, done.stderr
    assert re.search(r"knn +pixels +[01]\.\d{3}", done.stdout)


def test_slurm_without_sbatch_names_the_remedy(tmp_path, fails, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "hydra/launcher=local" in fails(run, *sweep(tmp_path, "hydra/launcher=slurm"))
