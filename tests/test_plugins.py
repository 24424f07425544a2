"""A user's own method, model and dataset, starting from the manual's example."""

import csv
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest
import torch
from conftest import ROOT, command, metrics_in, run, run_apart, save_all

from oneclass import Detector, OneClassError, load_plugin, models, plugins
from oneclass.models.description import require_saveable

MANUAL = (ROOT / "docs/plugins.md").read_text()
FILES = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", MANUAL, re.DOTALL))
TRAIN, FIT, SCORE = (shlex.split(line) for line in re.findall(r"^oneclass (.*)", MANUAL, re.M))
TRAIN += ["backbone=pixels", "logger=none"]
FIT += ["--backbone", "pixels"]
YAML = "lab/conf/method/rebuilder.yaml"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture
def restart(tmp_path, digits, monkeypatch):
    """Lay the example out. Calling the result forgets all plug-ins, as a new process would."""
    monkeypatch.chdir(tmp_path)
    write(FILES)
    save_all(tmp_path / "parts/good", digits[0][:40])
    save_all(tmp_path / "parts/new", [*digits[0][40:45], *digits[1][:5]])
    rows = [f"good/{i:03}.png,zero,train" for i in range(40)]
    rows += [f"new/{i:03}.png,zero,{'test' if i < 5 else 'abnormal'}" for i in range(10)]
    write({"parts/labels.csv": "\n".join(["image,part,use", *rows])})
    path, known = sys.path, models.base._CLASSES

    def restart():
        monkeypatch.setattr(sys, "path", [*path, str(tmp_path / "site")])
        monkeypatch.setattr(models.base, "_CLASSES", {k: dict(v) for k, v in known.items()})
        monkeypatch.setattr(plugins, "_named", {})
        plugins._installed.cache_clear()
        sys.modules.pop("rebuilder", None)

    restart()
    yield restart
    restart()


def unnamed(line):
    return [word for word in line if word not in ("--plugin", "lab/rebuilder.py")]


def assert_the_ones_are_caught():
    rows = list(csv.DictReader(Path("scores.csv").read_text().splitlines()))
    assert [row["anomalous"] for row in rows[5:]] == ["1"] * 5
    assert sum(row["anomalous"] == "1" for row in rows[:5]) <= 1


def install(module):
    write(
        {
            "site/lab-1.dist-info/METADATA": "Name: lab\nVersion: 1",
            "site/lab-1.dist-info/entry_points.txt": f"[oneclass.plugins]\nlab = {module}",
        }
    )


def test_the_manuals_example_runs(restart, fails):
    for line in (TRAIN, FIT, SCORE):
        restart()
        run(*line)
    assert metrics_in(Path("run"))["targets"]["zero"]["auroc"] == 1
    assert_the_ones_are_caught()
    for line in (
        "info model.safetensors",
        "evaluate model.safetensors --good parts/good --bad parts/new",
        "threshold model.safetensors --value 1 -o other.safetensors",
    ):
        restart()
        sys.path.append("lab")  # within reach, but nobody has named it
        assert re.search("'Bottleneck'.*--plugin", fails(run, *line.split()))
        assert "rebuilder" not in sys.modules
        run(*line.split(), "--plugin", "rebuilder")


def test_an_installed_plugin_needs_no_naming_and_is_imported_only_when_needed(restart):
    entry = tomllib.loads(FILES["pyproject.toml"])["project"]["entry-points"]
    install(*entry[plugins.ENTRY_POINT_GROUP].values())
    Path("lab").rename("site/rebuilder")
    Path("site/rebuilder/rebuilder.py").rename("site/rebuilder/__init__.py")
    run("fit", "parts/good", "--backbone", "pixels", "--method", "knn")
    run(*unnamed(SCORE))
    assert "rebuilder" not in sys.modules
    for line in (TRAIN, FIT, SCORE):
        restart()
        run(*unnamed(line))
    assert_the_ones_are_caught()


def test_the_server_scores_with_a_named_plugin(restart):
    run(*FIT)
    image = Path("parts/new/007.png")
    arguments = "serve", "model.safetensors", "--port", "0", "--plugin", "lab/rebuilder.py"
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as server:
        try:
            said = next(line for line in server.stderr if line.startswith(("Serving", "Error")))
            (address,) = re.findall(r"http://127.0.0.1:\d+", said)
            reply = httpx.post(f"{address}/score", content=image.read_bytes(), trust_env=False)
        finally:
            server.terminate()
    expected = Detector.load("model.safetensors").score(image)[0]
    assert reply.json()["score"] == pytest.approx(expected, rel=1e-4)


def test_a_broken_installed_plugin_spares_other_work(restart):
    install("gone.plugin")
    with pytest.warns(UserWarning, match="gone"):
        Detector.fit("parts/good", method="knn", backbone="pixels")


def test_a_launchers_processes_get_the_plugin(restart):
    done = run_apart(*TRAIN, "-m", "hydra/launcher=local", "trainer.max_steps=2")
    assert done.returncode == 0, done.stderr
    assert re.search(r"rebuilder +pixels +[01]\.", done.stdout)


PATCH_METHOD = """
from oneclass.methods.base import ClosedFormMethod
from oneclass.models import Model

class MeanPatch(Model):
    reads = ("patches",)

    def details(self, patches):
        heatmap = (patches - self.mean).norm(dim=3)
        return {"score": heatmap.mean((1, 2)), "heatmap": heatmap}

class Averager(ClosedFormMethod):
    reads = ("patches",)

    def solve(self, train, backbone):
        return MeanPatch(mean=train["patches"].float().mean(0))
"""


def test_a_plugins_method_brings_its_backbone_and_makes_heat_maps(restart):
    (defaults,) = re.findall(r"`(defaults: .*?)`", MANUAL)
    write({"lab/rebuilder.py": FILES["lab/rebuilder.py"] + PATCH_METHOD})
    write({YAML: f"{defaults}\n_target_: rebuilder.Averager"})
    run(*TRAIN[:-2], "logger=none", "backbone.image_size=32", "save_maps=true")
    assert metrics_in(Path("run"))["run"]["backbone"] == "resnet18"
    assert Path("run/maps/zero.npz").exists()
    run(*FIT[:-2], "--set", "backbone.image_size=32")
    restart()
    run(*SCORE, "--heatmaps", "heat")
    assert len(list(Path("heat").iterdir())) == 10


def test_postponed_annotations_are_checked_too(restart):
    write({"lab/rebuilder.py": "from __future__ import annotations\n" + FILES["lab/rebuilder.py"]})
    load_plugin(Path("lab/rebuilder.py"))
    with pytest.raises(OneClassError, match=r"method\.hidden=0 won't do"):
        Detector.fit("parts/good", method="rebuilder", settings={"method.hidden": 0})


@pytest.mark.parametrize("arguments", [TRAIN, FIT], ids=["train", "fit"])
@pytest.mark.parametrize(
    ("files", "more", "expected"),
    [
        ({}, "--plugin lab/nope.py", "no plug-in lab/nope.py"),
        ({}, "--plugin lab", "no plug-in lab.*__init__"),
        ({"json.py": ""}, "--plugin json.py", "json.py has the name of another module"),
        ({"a-b.py": ""}, "--plugin a-b.py", "letters, digits"),
        ({"lab/rebuilder.py": "\nimport nope"}, "", "rebuilder.py, line 2.*'nope'"),
        ({"lab/rebuilder.py": "def"}, "", "SyntaxError.*line 1"),
        ({"lab/rebuilder.py": ""}, "", "_target_=rebuilder.Rebuilder can't be found"),
        ({YAML: "hidden: 3"}, "", "method._target_ is not set"),
        ({YAML: "hidden: [3"}, "", "malformed.*rebuilder.yaml"),
        ({YAML: FILES[YAML].replace("hidden: 16", "")}, "", "method.hidden is not set"),
        ({"lab/conf/backbone/pixels.yaml": ""}, "", "both backbone=pixels"),
    ],
)
def test_a_mistake_in_a_plugin_gets_one_clear_message(
    restart, fails, arguments, files, more, expected
):
    write(files)
    assert re.search(expected, fails(run, *arguments, *more.split()))


def test_what_a_constructor_computes_comes_back_from_a_file(restart):
    class Scaled(models.Model):
        def __init__(self, spread, options):
            super().__init__(spread=spread, options=options)
            self.weights = torch.arange(3) / spread

        def forward(self, x):
            return x @ self.weights * self.options["shape"]

    model = Scaled(torch.tensor([1.0, 2, 4]), {"shape": 3})
    require_saveable(model)
    loaded = models.rebuild(models.describe(model), model.state_dict())
    assert loaded(torch.ones(1, 3)).tolist() == [3]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("width=width, hidden=hidden", "", "Bottleneck can't be saved.*pass all"),
        ("hidden=hidden)", "hidden=nn.ReLU())", "not JSON serializable"),
        (".sum(1)", ".sum(1, keepdim=True)", r"Bottleneck gave a score of shape \(\d+, 1\)"),
        ("x = F.normalize(", "self.gain = 2; x = F.normalize(", "would lose its gain"),
    ],
)
def test_a_model_that_breaks_the_contract_is_not_saved(restart, fails, old, new, expected):
    write({"lab/rebuilder.py": FILES["lab/rebuilder.py"].replace(old, new)})
    assert re.search(expected, fails(run, *FIT, "--set", "method.steps=1"))
    assert not Path("model.safetensors").exists()
