"""The drift check: what it notices, what it lets pass, and where it speaks."""

import copy
import csv
import json

import numpy as np
import pytest
import torch
from conftest import ROOT, run, save_all
from PIL import Image, ImageFilter
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_images

from oneclass import Detector
from oneclass.detector.drift import Monitor, Reference
from oneclass.features import appearance

PHOTOS = load_sample_images().images
QUICK = {"method": "knn", "backbone": "pixels", "settings": {"backbone.image_size": 64}}


def frames(count, seed, product=0):
    """Make parts under one camera: a photograph, each time with other spots, light and noise."""
    rng, made = np.random.default_rng(seed), []
    for _ in range(count):
        top, left = 150 + rng.integers(3), 240 + rng.integers(3)
        frame = PHOTOS[product][top : top + 96, left : left + 96] * rng.normal(0.8, 0.015)
        for y, x in rng.integers(88, size=(12, 2)):
            frame[y : y + 8, x : x + 8] += rng.normal(0, 20)
        made.append((frame + rng.normal(0, 2, frame.shape)).clip(0, 255).astype(np.uint8))
    return made


def scaled(factor):
    return lambda frame: (frame * np.array(factor)).clip(0, 255).astype(np.uint8)


def blurred(frame):
    return np.asarray(Image.fromarray(frame).filter(ImageFilter.GaussianBlur(2)))


def shifted(frame):
    return np.pad(frame, ((0, 0), (10, 0), (0, 0)), "edge")[:, :-10]


def kinds(detector, images):
    return [verdict.drift and " ".join(verdict.drift.kinds) for verdict in detector.inspect(images)]


@pytest.fixture(scope="module")
def fitted():
    return Detector.fit(frames(60, 0), **QUICK)


@pytest.fixture
def detector(fitted):
    fitted.drift.reset()
    return fitted


@pytest.mark.parametrize(
    ("changed", "kind"),
    [
        (map(scaled(0.8), frames(30, 2)), "darker"),
        (map(scaled(1.2), frames(30, 2)), "brighter"),
        (map(blurred, frames(30, 2)), "blurred"),
        (map(scaled([1.1, 1, 0.9]), frames(30, 2)), "otherwise"),
    ],
)
def test_a_change_is_named_once_within_30_frames_and_then_ends(detector, changed, kind, capsys):
    assert not any(kinds(detector, frames(30, 1)))
    assert kinds(detector, changed)[-1] == kind
    assert kinds(detector, frames(30, 3))[-1] is None
    assert detector.drift.notices == capsys.readouterr().err.count("Drift since") == 1


def test_a_shift_is_named_and_a_standing_notice_hides_no_other(detector):
    assert "shifted" in kinds(detector, map(shifted, frames(30, 1)))[-1]
    assert "blurred shifted" in kinds(detector, map(blurred, map(shifted, frames(30, 2))))[-1]


def test_frames_count_from_one_call_to_the_next(detector):
    for frame in frames(25, 1):
        detector.score(scaled(0.8)(frame))
    assert copy.deepcopy(detector).drift.current.kinds == ("darker",)


def test_a_tenth_of_gross_defects_is_no_drift(detector):
    stream = frames(300, 1)
    for frame in stream[::10]:
        frame[:60] = 0
    assert detector.predict(stream)[::10].all()
    assert detector.drift.frames == 300
    assert not detector.drift.notices


def test_images_that_are_not_from_the_line_are_not_watched(detector):
    dark = list(map(scaled(0.5), frames(25, 1)))
    detector.evaluate(frames(5, 2), dark)
    moved = detector.with_threshold(recall=0.9, bad=dark)
    assert detector.drift.frames == moved.drift.frames == 0
    assert kinds(moved, dark)[-1] == "darker"


def test_widely_varying_parts_raise_few_notices_and_a_stopped_line_none():
    rng = np.random.default_rng(0)
    usual = rng.normal(size=(100, len(appearance.NAMES)))
    monitor = Monitor(Reference(usual, np.zeros(100, int)), rng.normal(size=100))
    for _ in range(2000):
        monitor.observe(rng.normal(size=usual.shape[1]), 0, rng.normal())
    assert monitor.notices <= 2
    monitor.reset()
    for _ in range(60):  # one rather dark part, and the sensor's noise
        monitor.observe(rng.normal(-1.2, 0.02, usual.shape[1]), 0, 0)
    assert not monitor.notices


@pytest.mark.parametrize("labels", [None, ["house"] * 45 + ["flower"] * 12])
def test_each_product_is_compared_with_its_own_images(labels):
    bright, dim = frames(45, 0), list(map(scaled(0.6), frames(12, 1, product=1)))
    detector = Detector.fit(bright + dim, labels, **QUICK)
    assert not any(kinds(detector, [*map(scaled(0.6), frames(40, 2, product=1)), *frames(40, 3)]))
    assert kinds(detector, map(scaled(0.8), frames(30, 4)))[-1] == "darker"


def test_only_the_region_counts_and_its_outline_hides_no_blur():
    region = np.zeros((96, 96), np.uint8)
    region[:, :60] = 255
    detector = Detector.fit(frames(30, 0), region=region, **QUICK)
    stream = frames(30, 1)
    for frame in stream:
        frame[:, 60:] = 0
    assert not any(kinds(detector, stream))
    assert kinds(detector, map(blurred, frames(30, 2)))[-1] == "blurred"

    pixels = torch.tensor(np.stack(stream[:1] * 2)).permute(0, 3, 1, 2) / 255
    pixels[1, ..., 60:] = 1
    first, second = appearance.measure(pixels, region > 0)
    assert torch.allclose(first, second, atol=1e-5)


@pytest.mark.parametrize("side", [1, 8, 29])
def test_blank_and_tiny_images_have_finite_measures(side):
    assert appearance.measure(torch.zeros(1, 1, side, side), None).isfinite().all()


def test_score_and_info_tell_of_drift_and_the_file_holds_no_picture(detector, tmp_path, capsys):
    detector.save(path := tmp_path / "model.safetensors")
    stored = {k: v.shape for k, v in load_file(path).items() if k.startswith("drift.")}
    count = len(detector.calibration.scores)
    assert stored == {"drift.appearance": (count, 9), "drift.product": (count,)}

    dark = save_all(tmp_path / "dark", map(scaled(0.8), frames(25, 1)))
    run("score", path, dark, "--csv", tmp_path / "out.csv", "--json", tmp_path / "out.jsonl")
    assert "the recent frames are darker," in capsys.readouterr().err
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["drift"] for line in lines] == [None] * 19 + [["darker"]] * 6
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert [row["drift"] for row in rows] == [""] * 19 + ["darker"] * 6
    run("info", path, "--json")
    assert json.loads(capsys.readouterr().out)["drift_check"] == "on"


def test_below_20_different_images_the_check_is_off_and_says_so(tmp_path, capsys):
    detector = Detector.fit(frames(19, 0) * 2, **QUICK)
    assert "The drift check is off: it needs 20" in capsys.readouterr().err
    detector.save(path := tmp_path / "model.safetensors")
    run("score", path, save_all(tmp_path / "dark", map(scaled(0.5), frames(25, 1))))
    said = capsys.readouterr().err
    assert "The drift check is off" in said
    assert "Drift since" not in said


def test_a_stored_detector_without_a_reference_says_that_the_check_is_off():
    detector = Detector.load(ROOT / "tests/stored/detector-1.safetensors")
    assert "fit again" in detector.info()["drift_check"]
