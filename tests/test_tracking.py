"""Real W&B runs, read back from their offline files."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest
from conftest import metrics_in, run, run_apart, with_defaults


def leet(folder, *arguments):
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    reader = [sys.executable, "-m", "wandb", "leet", *arguments, path]
    return subprocess.run(reader, capture_output=True, check=True, text=True).stdout


def recorded(folder):
    return json.loads(leet(folder, "summary", "--keys", "*"))


def group_of(folder):
    return re.search(r'"run_?[gG]roup": ?"(.*?)"', leet(folder, "inspect", "--json"))[1]


def test_each_job_is_one_run_and_the_sweep_adds_a_summary(tmp_path):
    overrides = "logger=wandb", "method=ocnn,knn", "targets=[0,1]", "trainer.max_steps=20"
    arguments = "train", "-m", *with_defaults(overrides), f"hydra.sweep.dir={tmp_path}"
    run(*arguments)
    (folder,), (other,) = tmp_path.glob("ocnn-*"), tmp_path.glob("knn-*")
    job, found = recorded(folder), metrics_in(folder)
    flat = {
        "method": "ocnn",
        "backbone": "pixels",
        "dataset": "digits",
        "protocol": "one_vs_rest",
        "seed": 0,
    }
    assert flat.items() <= job["config"].items()
    assert job["summary"]["auroc"] == found["auroc"]
    assert job["summary"]["auroc/1"] == found["targets"]["1"]["auroc"]
    assert {"loss/0", "loss/1", "seconds/fit"} <= job["summary"].keys()
    assert {path.name.split("_")[0] for path in folder.rglob("*.table.json")} >= {"roc", "targets"}
    assert job["name"] == "ocnn-pixels-digits-seed0"
    assert group_of(folder) == group_of(other) == group_of(tmp_path)
    assert group_of(folder).startswith(tmp_path.name)
    (table,) = tmp_path.glob("wandb/offline-run-*/files/**/comparison*.table.json")
    assert [row[0] for row in json.loads(table.read_text())["data"]] == ["knn", "ocnn"]
    run(*arguments)
    assert len(list(folder.glob("wandb/offline-run-*"))) == 1


@pytest.mark.parametrize(
    ("own", "asked", "sent"), [(True, False, False), (True, True, True), (False, False, True)]
)
def test_a_users_images_are_sent_only_when_asked(train, tree, own, asked, sent):
    data = ["dataset=folder", f"dataset.root={tree}", "targets=[one]"] if own else ["targets=[1]"]
    folder = train(
        "logger=wandb", "method=dbn", "trainer.max_steps=2", f"logger.upload_images={asked}", *data
    )
    assert bool(list(folder.glob("wandb/**/*.png"))) == sent
    assert not any(
        b"one/0" in path.read_bytes() for path in folder.glob("wandb/**/*") if path.is_file()
    )


def test_an_unreachable_server_costs_no_result_and_the_key_stays_out_of_every_file(tmp_path):
    key = "0123456789abcdef" * 2 + "01234567"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = {
            "WANDB_API_KEY": key,
            "WANDB_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}",
        }
        overrides = "logger=wandb", "logger.timeout=2", "targets=[0]", f"output_dir={tmp_path}"
        done = run_apart("train", *with_defaults(overrides), env=os.environ | settings, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "Logging offline" in done.stderr
    assert recorded(tmp_path)["summary"]["auroc"] == metrics_in(tmp_path)["auroc"]
    assert key not in done.stdout + done.stderr
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and key.encode() in path.read_bytes()
    ]


def test_online_without_a_key_does_not_prompt(train, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    assert list(train("logger=wandb", "targets=[0]").glob("wandb/offline-run-*"))
