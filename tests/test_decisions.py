"""From scores to decisions: `evaluate`, `threshold`, `info`, classes and their file."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import metrics_in, run, run_apart, save_all
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from oneclass import Detector, OneClassError, models
from oneclass.detector import file as detector_file
from oneclass.detector.calibration import Calibration
from oneclass.reporting.evaluation import tables

FORMAT_1 = Path(__file__).parent / "stored" / "detector-1.safetensors"
QUICK = "--method", "mahalanobis", "--backbone", "pixels"


@pytest.fixture(scope="module")
def line(digits, tmp_path_factory):
    """Threes are good, and eights and nines are the defects."""
    root = tmp_path_factory.mktemp("line")
    save_all(root / "secret-train", digits[3][:39])
    save_all(root / "test/good", digits[3][39:69])
    save_all(root / "test/eight", digits[8][:20])
    save_all(root / "test/nine", digits[9][:19])
    run("fit", root / "secret-train", *QUICK, "--note", "line 2", "-o", root / "m.safetensors")
    return root


@pytest.fixture
def model(line):
    return line / "m.safetensors"


def test_evaluate_counts_what_score_says(line, model, tmp_path, capsys):
    outputs = "--json", tmp_path / "e.json", "--report", tmp_path / "e.html"
    run("evaluate", model, "--good", line / "test/good", "--bad", line / "test", *outputs)
    found, detector = json.loads((tmp_path / "e.json").read_text()), Detector.load(model)
    good, eight, nine = (detector.score(line / "test" / n) for n in ("good", "eight", "nine"))
    bad = np.r_[eight, nine]
    assert (found["good"], found["bad"], found["in_training_set"]) == (30, 39, [])
    assert found["auroc"] == pytest.approx(roc_auc_score(np.arange(69) >= 30, np.r_[good, bad]))
    assert found["defects"].keys() == {"eight", "nine"}
    assert found["defects"]["nine"]["caught"] == (nine > detector.threshold).sum()
    assert len(found["thresholds"]) > 3
    for row in (found, *found["thresholds"]):
        assert row["caught"] == (bad > row["threshold"]).sum()
        assert row["false_alarms"] == (good > row["threshold"]).sum()
    assert f"{found['caught']} of 39" in capsys.readouterr().out
    mistakes = min(39 - found["caught"], 12) + min(found["false_alarms"], 12)
    assert (tmp_path / "e.html").read_text().count('<figure class="card') == mistakes > 0


def test_a_threshold_that_is_copied_from_the_table_has_the_rate_beside_it(line, model):
    detector = Detector.load(model)
    table = tables(detector.evaluate(line / "test/good", line / "test/nine"))["Other thresholds"]
    assert len(table.rows) > 3
    for value, rate, *_ in table.rows:
        assert f"{detector.with_threshold(value=float(value)).false_alarm_rate:.1%}" == rate


def test_evaluate_notices_swapped_folders(line, model, capsys):
    run("evaluate", model, "--good", line / "test/nine", "--bad", line / "test/good")
    assert "swapped" in "".join(capsys.readouterr())


def test_evaluate_gives_exact_intervals_and_knows_a_renamed_training_image(line, model, tmp_path):
    (tmp_path / "new name.png").write_bytes((line / "secret-train/007.png").read_bytes())
    noise = np.random.default_rng(0).integers(0, 255, (10, 8, 8), np.uint8)
    found = Detector.load(model).evaluate([tmp_path, line / "test/good"], noise).as_dict()
    assert found["in_training_set"] == [str(tmp_path / "new name.png")]
    assert found["caught_interval"] == pytest.approx([0.025 ** (1 / 10), 1])


def test_evaluate_reports_an_unreadable_image_and_keeps_the_rest(line, model, tmp_path, fails):
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    sets = "--good", line / "test/good", "--bad", line / "test/nine", tmp_path / "cut.png"
    assert "1 image(s)" in fails(run, "evaluate", model, *sets, "--json", tmp_path / "e.json")
    assert json.loads((tmp_path / "e.json").read_text())["bad"] == 19


def test_threshold_moves_the_verdicts_and_not_the_scores(line, model, tmp_path, capsys):
    old, new, bad = Detector.load(model), tmp_path / "new.safetensors", line / "test/nine"
    run("threshold", model, "--false-alarm-rate", "0.2", "-o", new)
    assert "about 20.0%" in capsys.readouterr().out
    assert Detector.load(new).threshold == old.calibration.scores[31]  # rank 0.8 × 40
    run("threshold", model, "--recall", "0.9", "--bad", bad, "-o", new)
    assert Detector.load(new).predict(bad).sum() == 18  # of 19, so 18 of 20 ranks
    run("threshold", model, "--value", "1000", "-o", new)
    assert "at most 2.5% of good images. It lies above all 39" in capsys.readouterr().out
    moved = Detector.load(new)
    assert not moved.predict(bad).any()
    assert np.array_equal(moved.score(bad), old.score(bad))
    assert moved.provenance == old.provenance
    assert moved.with_threshold(false_alarm_rate=0.05).threshold == old.threshold


@given(st.integers(2, 60), st.floats(-2, 62))
def test_a_set_threshold_states_a_true_rate_and_agrees_with_the_p_values(count, value):
    calibration = Calibration(np.arange(count, dtype=np.float32), 0.05).at_value(value)
    rate = calibration.false_alarm_rate
    highest_of_each_rank = np.r_[np.arange(count), 100]
    assert (highest_of_each_rank > value).mean() == pytest.approx(rate)
    if rate < 1:
        scores = np.r_[np.arange(-3, 64, 0.25), value]
        assert ((scores > value) == (calibration.p_values(scores) <= rate)).all()


def test_a_recall_holds_on_bad_images_that_were_not_shown(digits, model):
    detector, rng = Detector.load(model), np.random.default_rng(0)
    draws = rng.permuted(np.tile(detector.score(digits[9]), (300, 1)), axis=1)
    caught = [
        (s[19:] > detector.calibration.at_recall(0.8, s[:19]).threshold).mean() for s in draws
    ]
    assert 0.8 <= np.mean(caught) < 0.85


def test_onnx_uses_a_set_threshold(digits, model, tmp_path):
    import onnxruntime

    old, images = Detector.load(model), digits[9][:10]
    detector = old.with_threshold(value=float(np.median(old.score(images))))
    detector.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (anomalous,) = session.run(["anomalous"], {"image": detector.preprocess(images)})
    assert anomalous.sum() == 5 != old.predict(images).sum()


def test_bad_input_changes_no_file(line, model, tmp_path, fails):
    new, good, bad = tmp_path / "new.safetensors", line / "test/good", line / "test/nine"
    new.write_bytes(before := model.read_bytes())
    (empty := tmp_path / "empty").mkdir()
    threshold, same = ("threshold", model, "-o", new), tmp_path / "x"
    for arguments, expected in [
        ((*threshold, "--recall", "0.99", "--bad", bad, bad), "up to 95.0%, not 99%"),
        ((*threshold, "--recall", "90", "--bad", bad), "give 0.9"),
        ((*threshold, "--recall", "0.9", "--bad", empty), "no images"),
        ((*threshold, "--recall", "0.9", "--bad", line / "secret-train"), "every good image"),
        ((*threshold, "--recall", "0.9"), "go together"),
        ((*threshold, "--value", "nan"), "finite"),
        ((*threshold, "--false-alarm-rate", "0"), "give 0.05"),
        (("threshold", model, "--value", "1", "-o", model), "is the detector"),
        (("evaluate", model, "--good", good, "--bad", empty, "--json", same), "no images"),
        (("evaluate", model, "--good", good, "--bad", good), "also among the good"),
        (
            ("evaluate", model, "--good", good, "--bad", bad, "--json", same, "--report", same),
            "Two",
        ),
        (("score", model, good, "--csv", same, "--report", empty / "../x"), "Two outputs"),
        (("score", model, good, "--csv", same, "--masks", same), "Two outputs"),
        (("score", model, good, "--json", model), "is the detector"),
    ]:
        assert expected in fails(run, *arguments)
    assert new.read_bytes() == model.read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {"new.safetensors", "empty"}


def test_info_tells_of_the_fit_and_the_file_holds_no_path(line, model, capsys):
    run("info", model, "--json")
    info = json.loads(capsys.readouterr().out)
    assert (info["images"], info["image_size"], info["note"]) == (39, [8, 8], "line 2")
    assert (info["classes"], info["detail"], info["false_alarm_rate"]) == ([], "normal", 0.05)
    assert not any(text in model.read_bytes() for text in (b"secret", b".png", line.name.encode()))
    done = run_apart("--version", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout == f"oneclass {info['version']}\n"
    assert "torch" not in done.stderr


def test_format_1_keeps_its_scores_under_a_new_threshold(digits, tmp_path, capsys):
    run("threshold", FORMAT_1, "--value", "5", "-o", tmp_path / "m.safetensors")
    detector, images = Detector.load(tmp_path / "m.safetensors"), [digits[0][50], digits[1][0]]
    assert detector.score(images) == pytest.approx([5.9828, 18.9469], rel=1e-4)
    assert detector.predict(images).all()
    assert detector.evaluate(images[0], images[1]).in_training_set is None
    run("info", tmp_path / "m.safetensors")
    assert ["images", "unknown"] in map(str.split, capsys.readouterr().out.splitlines())


def test_format_1_keeps_its_colour_scale_and_precision():
    old = {"backbone": {}, "low_precision": True, "heat_range": [0.8 * 0.2, 1.5 * 0.3]}
    description, parts = detector_file._from_format_1(old, {"calibration": {}})
    calibration = Calibration(np.arange(11.0), 0.05, parts["calibration"]["peaks"].numpy())
    assert calibration.heat_range == pytest.approx(old["heat_range"], abs=1e-5)
    assert calibration.at_value(9).pixel_threshold == pytest.approx(0.3)
    assert description["provenance"]["precision"] == "bfloat16"


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("full"), OneClassError("Import it.")])
def test_a_sound_file_is_not_called_damaged(error, model, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(models, "rebuild", fail)
    with pytest.raises(type(error)) as raised:
        Detector.load(model)
    assert raised.value is error


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu_names_the_flag(line, model, fails):
    assert "--device cpu" in fails(run, "score", model, line / "test", "--device", "gpu")


@pytest.mark.parametrize("pattern", [".", "*", "*/*.png"])
def test_a_class_is_named_for_its_folder(pattern, tree, digits, tmp_path):
    (tree / "broken").mkdir()  # first of the classes, and it must not shift the others
    (tree / "broken/0.png").write_bytes(b"\x89PNG")
    model, paths = tmp_path / "m.safetensors", [tree] if pattern == "." else tree.glob(pattern)
    run("fit", *sorted(paths), "--classes", *QUICK, "-o", model)
    assert tmp_path.name.encode() not in model.read_bytes()
    save_all(tmp_path / "new", [digits[digit][21] for digit in range(3)])
    run("score", model, tmp_path / "new", "--json", tmp_path / "out.jsonl")
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["zero", "one", "two"]


def test_folders_of_one_name_are_told_apart_by_their_parents(digits, tmp_path):
    folders = [save_all(tmp_path / f"part {d}/good", digits[d][:6]) for d in (0, 1)]
    run("fit", *folders, "--classes", *QUICK, "-o", tmp_path / "m.safetensors")
    assert Detector.load(tmp_path / "m.safetensors").info()["classes"] == ["part 0", "part 1"]


def test_capsnet_sorts_as_well_as_rejects(digits):
    settings = {"method.image_size": 17, "trainer.max_steps": 25}
    images, labels = np.r_[digits[0][:20], digits[1][:20]], ["o"] * 20 + ["i"] * 20
    detector = Detector.fit(images, labels, method="capsnet", settings=settings)
    assert [v.label for v in detector.inspect([digits[1][21], digits[0][21]])] == ["i", "o"]


def test_leave_one_out_reports_the_accuracy_on_the_normal_classes(train):
    folder = train("method=mahalanobis", "dataset=digits", "protocol=leave_one_out", "targets=[4]")
    metrics = metrics_in(folder)
    assert 0.9 < metrics["accuracy"] <= 1
    assert "auroc_label" not in metrics
