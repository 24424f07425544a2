"""The real W&B client, read back from its offline files and from a stand-in server."""

import getpass
import json
import os
import re
import socket
import subprocess
import sys

import pytest
from conftest import metrics_in, run, run_apart, with_defaults
from wandb_stand_in import StandIn

KEY = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture(autouse=True)
def server(tmp_path_factory, monkeypatch):
    """A stand-in server, for a user with a home of their own who has not logged in."""
    home = tmp_path_factory.mktemp("home") / "grace-hopper"
    home.mkdir()
    monkeypatch.chdir(home)
    with StandIn() as server:
        for name, value in {"HOME": home, "USER": home.name, "LOGNAME": home.name}.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("HTTPS_PROXY", server.url)  # so that no mistake reaches the real one
        for name in ("WANDB_CONFIG_DIR", "NETRC", "NO_PROXY", "no_proxy", "https_proxy"):
            monkeypatch.delenv(name, raising=False)
        yield server


def wandb_command(*arguments):
    command = [sys.executable, "-m", "wandb", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True, text=True, timeout=60).stdout


def leet(folder, *arguments):
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    return wandb_command("leet", *arguments, path)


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
    for metric in ("auroc", "f1_max"):
        assert job["summary"][f"{metric}/1"] == found["targets"]["1"][metric]
    assert {"loss/0", "loss/1", "seconds/fit"} <= job["summary"].keys()
    assert {path.name.split("_")[0] for path in folder.rglob("*.table.json")} >= {"roc", "targets"}
    assert job["name"] == "ocnn-pixels-digits-seed0"
    assert group_of(folder) == group_of(other) == group_of(tmp_path)
    assert group_of(folder).startswith(tmp_path.name)
    (table,) = tmp_path.glob("wandb/offline-run-*/files/**/comparison*.table.json")
    assert [row[0] for row in json.loads(table.read_text())["data"]] == ["knn", "ocnn"]
    assert {"auroc", "f1_max"} <= set(json.loads(table.read_text())["columns"])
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
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = {
            "WANDB_API_KEY": KEY,
            "WANDB_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}",
        }
        overrides = "logger=wandb", "logger.timeout=2", "targets=[0]", f"output_dir={tmp_path}"
        done = run_apart("train", *with_defaults(overrides), env=os.environ | settings, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "Logging offline" in done.stderr
    assert recorded(tmp_path)["summary"]["auroc"] == metrics_in(tmp_path)["auroc"]
    assert KEY not in done.stdout + done.stderr
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ]


def test_without_a_login_a_run_says_that_it_is_offline(train, server, capsys):
    assert list(train("logger=wandb", "targets=[0]").glob("wandb/offline-run-*"))
    assert "Not logged in to W&B" in capsys.readouterr().err
    assert not server.received


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_wandbs_own_switches_keep_a_run_from_the_server(train, server, monkeypatch, mode):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    wandb_command(mode)
    folder = train("logger=wandb", "targets=[0]")
    assert len(list(folder.glob("wandb/*run-*"))) == (mode == "offline")
    assert not server.received
    train("logger=wandb", "logger.mode=online", "targets=[0]")
    assert len(server.runs) == 1


def test_a_login_to_ones_own_server_counts_even_if_others_can_read_it(train, server, monkeypatch):
    wandb_command("login", "--host", server.url, KEY)
    monkeypatch.delenv("WANDB_BASE_URL")
    os.chmod(".netrc", 0o644)
    train("logger=wandb", "targets=[0]")
    assert len(server.runs) == 1


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_the_server_gets_the_figures_and_nothing_private(tmp_path, tree, server, monkeypatch, mode):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    for image in list(tree.glob("*/*.png")):
        image.rename(image.with_stem(f"patient-{image.stem}"))
    (tree / "one/patient-unreadable.png").write_text("no image")
    os.symlink(tree / "zero", "zero")
    os.symlink(tree / "one", "one")
    roots, folder = f"dataset.root={tree},{os.getcwd()}", tmp_path / "sweep"
    overrides = "logger=wandb", f"logger.mode={mode}", "method=ocnn", "trainer.max_steps=2"
    overrides += "dataset=folder", roots, "targets=[one]", f"hydra.sweep.dir={folder}"
    run("train", "-m", *with_defaults(overrides))
    if mode == "offline":
        assert not server.received
        wandb_command("sync", *folder.rglob("offline-run-*"))

    runs = sorted(server.runs.values(), key=lambda found: found["displayName"])
    assert [found["displayName"] for found in runs] == [
        *["ocnn-pixels-folder-seed0"] * 2,
        "summary",
    ]
    assert len({found["groupName"] for found in runs}) == 1
    assert json.loads(runs[0]["config"])["method"] == {"value": "ocnn"}
    aurocs = [metrics_in(path.parent)["auroc"] for path in folder.glob("*/metrics.json")]
    assert sorted(found["summary"]["auroc"] for found in runs[:2]) == sorted(aurocs)
    assert {"loss/one", "roc_table", "targets"} <= runs[0]["summary"].keys()
    everything = b"\n".join(server.received).decode(errors="replace")
    assert "dataset.root=data-" in everything  # the summary's table tells the two roots apart
    assert not any(found.get("host") for found in runs)
    for private in (getpass.getuser(), str(tmp_path.parent), sys.prefix, "patient"):
        assert private not in everything
    assert not re.search(rf"\b{re.escape(socket.gethostname())}\b", everything)
