import csv
import re
import subprocess
import sys
import zipfile

import pytest
import scenes
from conftest import ROOT, metrics_in, run, save_all
from PIL import Image

from oneclass import Detector
from oneclass.methods import loop


def scores_in(folder):
    return (folder / "scores.csv").read_text()


def test_a_run_writes_its_files_and_ends_with_a_table(train, capsys):
    folder = train(
        "method=occnn",
        "backbone=resnet18",
        "backbone.image_size=64",
        "targets=[0,4]",
        "dataset.max_train=40",
        "dataset.max_test=10",
    )
    found, printed = metrics_in(folder), capsys.readouterr()
    assert found["auroc"] == pytest.approx(sum(t["auroc"] for t in found["targets"].values()) / 2)
    assert found["auroc"] > 0.8
    assert found["targets"]["4"]["steps"] == 200
    assert scores_in(folder).startswith("target,image,label,score\n")
    assert "max_train: 40" in (folder / "config.yaml").read_text()
    assert re.search(rf"mean +{found['auroc']:.4f}.*\nReport: {folder}/report.html\n$", printed.out)
    assert "GPU available" not in printed.err
    page = (folder / "report.html").read_text()
    assert (page.count("<svg"), page.count("<img")) == (4, 32)
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_a_seed_repeats_on_a_cold_or_warm_cache_and_seed_zero_is_a_seed(train, tmp_path):
    common = (
        "method=occnn",
        "backbone=resnet18",
        "backbone.image_size=64",
        "targets=[1]",
        "trainer.max_steps=5",
    )
    common += "dataset.max_train=10", "dataset.max_test=3", f"cache_dir={tmp_path}"
    cold, warm, other = (scores_in(train(*common, f"seed={seed}")) for seed in (0, 0, 1))
    assert cold == warm != other


def test_unreadable_images_are_named_counted_and_spare_the_rest(train, tree, capsys):
    for index in range(4):
        (tree / f"one/cut{index}.JPG").write_bytes(b"\xff\xd8\xff" + bytes([index]))
    (tree / "one/notes.txt").write_text("stray")
    found = metrics_in(train("dataset=folder", f"dataset.root={tree}"))
    assert found["unreadable_images"] == 4
    assert "one/cut2.JPG" in capsys.readouterr().err
    one = found["targets"]["one"]
    assert one["train_images"] + one["normal_images"] == 20


@pytest.mark.parametrize("name", ["prüfung (neu) [2], a=b", "it's \\ here", "2024"])
def test_awkward_paths_work_unquoted(train, tree, name, monkeypatch):
    monkeypatch.chdir(tree.parent)
    tree.rename(name)
    train("dataset=folder", f"dataset.root={name}", folder=tree.parent / f"{name} out")
    assert len(metrics_in(tree.parent / f"{name} out")["targets"]) == 3


def test_class_names_stay_text(train, tree):
    (tree / "one").rename(tree / "=1+1 <b>")
    folder = train("dataset=folder", f"dataset.root={tree}", "save_detectors=true")
    assert "<b>/" not in (folder / "report.html").read_text()
    cells = [cell for row in csv.reader(scores_in(folder).splitlines()) for cell in row[:2]]
    assert "'=1+1 <b>" in cells
    assert not any(cell.startswith("=") for cell in cells)
    assert all(re.fullmatch(r"[\w.-]+", path.name) for path in folder.glob("*/*"))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("method=ocnn_rel", "Did you mean 'ocnn_relu'"),
        ("protocol=nope", "one_vs_rest"),
        ("targets=[11]", "Unknown class in targets '11'"),
        ("targets=[]", "targets is empty"),
        ("targets=[é]", "quote"),
        ("method.kk=3", "Unknown setting 'method.kk'. Did you mean 'method.k'"),
        ("dataset.root=photos", "'dataset.root'. Choose from: dataset.max_train"),
        ("sed=3", "Did you mean 'seed'"),
        ("traner.max_steps=3", "Unknown setting 'traner'. Did you mean 'trainer'"),
        ("+method.kk=3", "Did you mean 'method.k'"),
        ("+sed=3", "Did you mean 'seed'"),
        ("method.k=many", "method.k=many won't do"),
        ("seed=-1", "seed=-1 won't do"),
        ("seed=0,1", "--multirun"),
        ("trainer.max_steps=0", "greater than 0"),
        ("dataset.max_train=0", "greater than 0"),
        ("backbone=timm", "backbone.name is not set"),
        ("method=patch_knn", "no patch features"),
        ("protocol=paired", "no abnormal images"),
        ("dataset=folder", "dataset.root is not set"),
        ("dataset=folder dataset.root=/nowhere", "no folder /nowhere"),
        ("dataset=mnist dataset.root=/nowhere", "no folder /nowhere"),
        ("dataset=umdaa02", "umdaa02.github.io"),
        ("dataset=mvtec", "mvtec.com"),
        ("dataset=visa", "spot-diff"),
        ("protocol=multi_class", "no abnormal images"),
        ("method=capsnet method.image_size=8", "17"),
        ("method=ocnn method.lr=1e30 targets=[0]", "loss turned NaN"),
    ],
)
def test_bad_settings_get_one_clear_message(train, fails, overrides, expected):
    assert expected in fails(train, *overrides.split())


def test_an_empty_folder_and_a_one_class_test_set_are_refused(train, fails, tmp_path, digits):
    overrides = "dataset=folder", f"dataset.root={tmp_path}"
    assert "no class folders" in fails(train, *overrides)
    save_all(tmp_path / "only", digits[0][:10])
    assert "one class only" in fails(train, *overrides)


def test_a_run_overwrites_another_only_when_asked(train, fails, tmp_path):
    fails(train, "targets=[nope]", folder=tmp_path)  # a failed start leaves the folder free
    train("targets=[0]", folder=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}
    assert "overwrite=true" in fails(train, "targets=[1]", folder=tmp_path)
    assert all(path.read_bytes() == content for path, content in before.items())
    train("targets=[1]", "overwrite=true", folder=tmp_path)
    assert list(metrics_in(tmp_path)["targets"]) == ["1"]


def test_a_users_own_config_file_is_not_replaced(train, fails, tmp_path):
    (tmp_path / "config.yaml").write_text("mine: true\n")
    fails(train, folder=tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "mine: true\n"


def test_changed_data_is_run_again_and_the_old_results_are_kept(train, tmp_path, digits, capsys):
    for part in ("train", "test"):
        for digit in (0, 1):
            save_all(tmp_path / f"data/{part}/{digit}", digits[digit][20 * (part == "test") :][:10])
    arguments, folder = ("dataset=folder", f"dataset.root={tmp_path}/data"), tmp_path / "run"
    before = scores_in(train(*arguments, folder=folder))
    Image.fromarray(digits[5][0]).save(tmp_path / "data/train/1/000.png")
    capsys.readouterr()
    assert scores_in(train(*arguments, folder=folder)) != before
    assert re.findall(r"(\d) \(already done\)", capsys.readouterr().err) == ["0"]
    (archive,) = folder.glob("superseded-*.zip")
    assert zipfile.ZipFile(archive).read("scores.csv").decode().replace("\r", "") == before


@pytest.mark.parametrize("method", ["capsnet", "deep_svdd", "anogan"])
def test_an_interrupted_training_continues_to_the_same_result(
    train, method, tmp_path, monkeypatch, capsys
):
    common = (
        f"method={method}",
        "method.image_size=18",
        "targets=[2]",
        "dataset.max_train=12",
        "dataset.max_test=3",
    )
    common += "method.batch_size=8", "trainer.max_steps=6", "trainer.checkpoint_seconds=0"
    unbroken, original = scores_in(train(*common)), loop._SeedEachStep.on_train_batch_start

    def interrupt(self, trainer, *arguments):
        if trainer.global_step == 4:
            raise KeyboardInterrupt
        original(self, trainer, *arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(loop._SeedEachStep, "on_train_batch_start", interrupt)
        train(*common, folder=tmp_path)
    assert scores_in(train(*common, folder=tmp_path)) == unbroken
    assert "continuing from step 4" in capsys.readouterr().err
    assert not list(tmp_path.glob("checkpoints/*"))


def test_capsnet_reports_three_scores_from_one_training(train):
    common = "method=capsnet", "method.image_size=18", "targets=[2]", "trainer.max_steps=3"
    folder = train(*common, "method.score=re", "dataset.max_train=10", "dataset.max_test=4")
    found, rows = metrics_in(folder), list(csv.DictReader(scores_in(folder).splitlines()))
    assert (found["run"]["protocol"], found["run"]["backbone"]) == ("leave_one_out", "pixels")
    assert found["auroc"] == found["auroc_re"]
    assert {"auroc_pp", "auroc_pp_re"} <= found["targets"]["2"].keys()
    assert list(rows[0])[3:] == ["score", "pp", "re", "pp_re"]
    page = (folder / "report.html").read_text()
    assert "AUROC against α" in page
    assert "Originals above their reconstructions" in page


def test_a_part_of_a_score_has_one_colour_throughout_the_report(train, tree):
    data = "dataset=folder", f"dataset.root={tree}", "targets=[one]", "dataset.max_test=2"
    folder = train("method=auto", "backbone=resnet18", "backbone.image_size=56", *data)
    legends = re.findall(r'color: (#\w+)">■</span> (\w+)', (folder / "report.html").read_text())
    parts = [name for name in metrics_in(folder) if name.startswith("auroc_")]
    assert len(parts) > 1
    for part in parts:
        in_bars, in_curves = (colour for colour, name in legends if f"auroc_{name}" == part)
        assert in_bars == in_curves
    curves = {name: colour for colour, name in legends if name not in ("normal", "anomalous")}
    assert len(set(curves.values())) == len(curves) == len(parts) + 1


def test_capsnet_with_one_normal_class_falls_back_on_re_and_says_so(train, capsys):
    common = "method=capsnet", "method.image_size=18", "targets=[2]", "trainer.max_steps=3"
    found = metrics_in(train(*common, "protocol=one_vs_rest", "dataset.max_test=4"))
    assert found["auroc"] == found["auroc_re"]
    assert "PP says little" in capsys.readouterr().err


def test_saved_detectors_give_the_runs_scores(train, tree):
    folder = train("dataset=folder", f"dataset.root={tree}", "targets=[one]", "save_detectors=true")
    rows = list(csv.DictReader(scores_in(folder).splitlines()))
    scores = Detector.load(folder / "detectors/one.safetensors").score(
        tree / row["image"] for row in rows
    )
    assert scores == pytest.approx([float(row["score"]) for row in rows], abs=1e-5)


@pytest.mark.parametrize("save", [False, True])
def test_the_default_method_runs_on_an_mvtec_layout(save, train, tmp_path):
    root, new = tmp_path / "parts/temple", scenes.frames("temple", 8, seed=1)
    save_all(root / "train/good", scenes.frames("temple", 12))
    save_all(root / "test/good", new[:4])
    save_all(root / "test/stain", map(scenes.marked, new[4:]))
    masks = [scenes.marked(new[0] * 0, colour="white")] * 4
    save_all(root / "ground_truth/stain", masks, "_mask.png")
    default = "method=auto", "backbone=dinov2_small", "backbone.image_size=84"
    folder = train(
        *default, "dataset=mvtec", f"dataset.root={root.parent}", f"save_detectors={save}"
    )
    found = metrics_in(folder)
    assert found["auroc"] == 1 and found["pixel_auroc"] > 0.95
    if save:
        rows = list(csv.DictReader(scores_in(folder).splitlines()))
        detector = Detector.load(folder / "detectors/temple.safetensors")
        scores = detector.score(root.parent / row["image"] for row in rows)
        assert scores == pytest.approx([float(row["score"]) for row in rows], abs=0.05)


def test_dot_env_is_read_and_the_shell_wins(tree, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text(
        (ROOT / ".env.example").read_text() + "ONECLASS_CACHE_DIR=from_file\n"
    )
    arguments = "train", "method=knn", "backbone=pixels", "logger=none", "targets=[0]"
    run(*arguments)
    assert not (tmp_path / "from_file").exists()
    monkeypatch.delenv("ONECLASS_CACHE_DIR")
    run(*arguments)
    assert (tmp_path / "from_file/features").is_dir()
    assert len(list(tmp_path.glob("outputs/*/*/metrics.json"))) == 2


def test_the_wheel_does_what_the_checkout_does(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--no-deps",
            "--no-index",
            "--target",
            site,
            wheel,
        ],
        check=True,
    )
    assert not (site / "src").exists()
    assert (site / "hydra_plugins/oneclass_launchers/local.py").exists()
    # A choice that only the installed copy has shows which copy ran.
    (site / "oneclass/conf/method/knn.yaml").rename(site / "oneclass/conf/method/packaged.yaml")
    common = ["backbone=pixels", "targets=[3]", "logger=none"]
    subprocess.run(
        [
            "env",
            f"PYTHONPATH={site}",
            site / "bin/oneclass",
            "train",
            "method=packaged",
            *common,
            "output_dir=a",
        ],
        cwd=tmp_path,
        check=True,
    )
    subprocess.run(
        [sys.executable, "-m", "src.train", "method=knn", *common, f"output_dir={tmp_path}/b"],
        cwd=ROOT,
        check=True,
    )
    assert scores_in(tmp_path / "a") == scores_in(tmp_path / "b")
