"""What every YAML in `conf/method/` must do. A new method is covered as soon as its YAML exists."""

import csv

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import metrics_in
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from pytorch_lightning import LightningModule
from sklearn.metrics import roc_auc_score

from oneclass import Detector, OneClassError, config

METHODS = config.choices("method")
# Shorter than the defaults, wherever a method has such a setting.
SHORT = {"steps": 120, "batch_size": 32, "search_steps": 10, "starts": 4, "image_size": 18}


def short(node, prefix="method."):
    found = {}
    for key, value in node.items():
        if isinstance(value, dict):
            found |= short(value, f"{prefix}{key}.")
        elif key in SHORT:
            found[prefix + key] = SHORT[key]
    return found


def settings_for(method, **more):
    settings = short(config.compose(method, None, {})["method"]) | {"backbone.image_size": 64}
    if "method.max_epochs" in {
        f"method.{key}" for key in config.compose(method, None, {})["method"]
    }:
        settings["method.steps"] = 30
    if "depth" in config.compose(method, None, {})["method"]:  # a transformer is trained
        settings |= {"method.depth": 1, "method.steps": 30, "method.batch_size": 8}
    return settings | more


def fit(method, images, **more):
    return Detector.fit(
        images, method=method, backbone="resnet18", settings=settings_for(method, **more)
    )


@pytest.fixture(scope="module", params=METHODS)
def method(request):
    return request.param


@pytest.fixture(scope="module")
def detector(method, digits):
    return fit(method, digits[0][:100])


@pytest.fixture(scope="module")
def unseen(digits):
    """Twenty zeros, then twenty other digits."""
    return np.concatenate([digits[0][100:120], digits[1][:10], digits[7][:10]])


@pytest.fixture(scope="module")
def scores(detector, unseen):
    return detector.score(unseen)


def tolerance(detector):
    """As `docs/detector.md` states it."""
    share = 0.01 if detector.extractor.backbone.precision == "float32" else 0.25
    return share * float(detector.calibration.scores.std())


def test_the_python_api_composes_what_hydra_does(method):
    with initialize_config_dir(str(config.FOLDER), version_base="1.3"):
        by_hydra = OmegaConf.to_container(compose("config", [f"method={method}"]), resolve=True)
    ours = config.compose(method, None, {})
    assert {group: by_hydra[group] for group in ours} == ours
    built = config.build(ours["method"], "method")
    assert isinstance(built, LightningModule) != built.closed_form


def test_anomalies_score_higher(scores):
    assert roc_auc_score(np.arange(40) >= 20, scores) > 0.75


def test_blank_images_get_finite_scores(detector):
    blanks = [np.zeros((8, 8), np.uint8), np.full((8, 8), 255, np.uint8)]
    assert np.isfinite(detector.score(blanks)).all()


def test_a_score_does_not_depend_on_its_batch(detector, unseen, scores):
    alone = [detector.score(unseen[index])[0] for index in (0, 21, 39)]
    assert alone == pytest.approx(scores[[0, 21, 39]], abs=tolerance(detector), rel=1e-5)
    assert detector.score(unseen[::-1])[::-1] == pytest.approx(
        scores, abs=tolerance(detector), rel=1e-5
    )


def test_a_loaded_detector_is_the_same(detector, unseen, scores, tmp_path):
    detector.save(tmp_path / "model.safetensors")
    loaded = Detector.load(tmp_path / "model.safetensors")
    with torch.inference_mode():
        assert loaded.score(unseen) == pytest.approx(scores, abs=tolerance(detector), rel=1e-5)
    assert loaded.threshold == detector.threshold


def test_onnx_agrees_or_says_why_not(method, detector, unseen, scores, tmp_path):
    path = tmp_path / "model.onnx"
    if not all(getattr(part, "exportable", True) for part in detector.model.modules()):
        with pytest.raises(OneClassError, match=f"{method} can't be exported"):
            detector.export(path)
        return
    detector.export(path)
    session = onnxruntime.InferenceSession(path)
    for count in (1, 40):
        score, anomalous = session.run(
            ["score", "anomalous"], {"image": detector.preprocess(unseen[:count])}
        )
        assert score == pytest.approx(scores[:count], abs=tolerance(detector), rel=1e-5)
        assert (anomalous == (score > detector.threshold)).all()
    if detector.heat_range:
        (heatmap,) = session.run(["heatmap"], {"image": detector.preprocess(unseen[:1])})
        expected = next(detector.inspect(unseen[:1])).heatmap
        assert heatmap[0] == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_an_experiment_repeats_whichever_other_targets_run(method, train):
    common = [f"{key}={value}" for key, value in settings_for(method).items()]
    common += [f"method={method}", "backbone=resnet18", "trainer.max_steps=4"]
    common += ["dataset.max_train=8", "dataset.max_test=2"]
    folders = [train(*common, f"targets={targets}") for targets in ("[3,5]", "[5]")]
    both, alone = (list(csv.DictReader((f / "scores.csv").open())) for f in folders)
    assert [row for row in both if row["target"] == "5"] == alone
    figures = metrics_in(folders[1])["targets"]["5"]
    labels, values = zip(*((int(row["label"]), float(row["score"])) for row in alone), strict=True)
    assert figures["auroc"] == pytest.approx(roc_auc_score(labels, values), abs=1e-6)
    if not config.build(config.compose(method, None, {})["method"], "method").closed_form:
        assert figures["steps"] == 4
        assert figures["trainable_parameters"] > 0


def test_five_colour_images_of_mixed_sizes_are_enough(method, photo):
    crops = [photo.crop((60 * i, 40 * i, 60 * i + 90 + 7 * i, 40 * i + 70)) for i in range(6)]
    odd = {
        key: 21 for key in settings_for(method) if key.startswith("method") and "image_size" in key
    }
    detector = fit(method, crops[:5], **{"trainer.max_steps": 4}, **odd)
    assert detector.false_alarm_rate >= 1 / 6
    assert np.isfinite(detector.score(crops)).all()
