"""Real images and real, small parts. Nothing here needs more than the package's dependencies."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from oneclass import cli
from oneclass.backbones import weights

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
weights.limit_hub_timeouts()  # some tests fetch their references from the hub themselves

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """No test reads the user's key or `.env`, or reports anything to anyone."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "ONECLASS_"))]:
            patch.delenv(name)
        for name in (
            "ONECLASS_CACHE_DIR",
            "ONECLASS_DATA_DIR",
            "WANDB_CACHE_DIR",
            "WANDB_CONFIG_DIR",
            "NETRC",
        ):
            patch.setenv(name, str(home / name.lower()))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
        patch.chdir(home)
        yield


@pytest.fixture(scope="session")
def shared():
    """Public datasets that may not be part of the repository."""
    folder = Path(os.environ.get("TEST_DATA_DIR", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the sample datasets; set TEST_DATA_DIR to their folder")
    return folder


@pytest.fixture(scope="session")
def digits():
    """`digits[d]` is every handwritten `d`, as (count, 8, 8) bytes."""
    data = load_digits()
    images = (data.images * 255 / 16).round().astype(np.uint8)
    return [images[data.target == digit] for digit in range(10)]


@pytest.fixture(scope="session")
def photo():
    return Image.fromarray(load_sample_images().images[0])


def save_all(folder, images, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(np.asarray(image)).save(folder / f"{index:03}{suffix}")
    return folder


@pytest.fixture
def tree(tmp_path, digits):
    """`DIR/<class>/` with 20 images in each of three classes."""
    for name, digit in (("zero", 0), ("one", 1), ("two", 2)):
        save_all(tmp_path / "data" / name, digits[digit][:20])
    return tmp_path / "data"


def run(*arguments):
    """A command, in this process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", sys.argv)
        before = dict(os.environ)
        try:
            cli.main(list(map(str, arguments)))
        finally:
            os.environ.clear()
            os.environ.update(before)


def command(*arguments):
    return [sys.executable, "-m", "oneclass", *map(str, arguments)]


def run_apart(*arguments, **options):
    """A command, in a process of its own."""
    options = {
        "capture_output": True,
        "text": True,
        "stdin": subprocess.DEVNULL,
        "timeout": 600,
    } | options
    return subprocess.run(command(*arguments), **options)


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


QUICK = {"method": "knn", "backbone": "pixels", "logger": "none"}


def with_defaults(overrides):
    given = {str(override).partition("=")[0] for override in overrides}
    return [*(f"{key}={value}" for key, value in QUICK.items() if key not in given), *overrides]


@pytest.fixture
def train(tmp_path_factory):
    """Run an experiment into a new folder, by default with the quickest parts."""

    def train(*overrides, folder=None):
        folder = folder or tmp_path_factory.mktemp("run")
        run("train", *with_defaults(overrides), f"output_dir={folder}")
        return folder

    return train


@pytest.fixture
def fails(capsys):
    """The message of a command that must exit with 1 and without a traceback."""

    def fails(function, *arguments, **options):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            function(*arguments, **options)
        message = capsys.readouterr().err
        assert exit.value.code == 1
        assert "Traceback" not in message
        return message[message.index("Error: ") :]

    return fails
