"""The GPU against the CPU. Nothing here needs the network, data, Hydra or W&B.

TEST_DEVICE=cpu tries the tests themselves on a machine without a GPU.
"""

import copy
import os

import numpy as np
import pytest
import torch

from benchmarks import random_weights
from oneclass import Detector, config
from oneclass.models.capsnet import CapsNet
from oneclass.runtime import hardware

DEVICE = os.environ.get("TEST_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a GPU"
)
METHODS = ["auto", "knn", "patch_knn", "ocsvm", "occnn", "ocnn", "capsnet", "deep_svdd", "anogan"]


@pytest.fixture(scope="module")
def fit(tmp_path_factory, digits):
    weights = random_weights.write("dinov2_small", tmp_path_factory.mktemp("weights"))

    def fit(method, precision="float32", **options):
        settings = {"trainer.accelerator": DEVICE, "trainer.max_steps": 10, "precision": precision}
        settings |= {"backbone.weights": str(weights), "backbone.image_size": 56}
        if "image_size" in config.compose(method, None, {})["method"]:
            settings["method.image_size"] = 20
        return Detector.fit(digits[0][:30], method=method, settings=settings, **options)

    return fit


@pytest.fixture(scope="module")
def probes(digits):
    return np.concatenate([digits[0][30:36], digits[4][:6]])


def largest_gap(detector, other, probes):
    """The largest difference between their scores, in standard deviations of those scores."""
    scores = detector.score(probes)
    return np.abs(other.score(probes) - scores).max() / scores.std()


@pytest.mark.parametrize("method", METHODS)
def test_a_detector_fitted_on_the_gpu_keeps_its_scores_on_the_cpu(method, fit, probes, tmp_path):
    fitted = fit(method)
    assert fitted.extractor.backbone.device.type == DEVICE
    assert {tensor.device.type for tensor in fitted.model.state_dict().values()} == {DEVICE}
    fitted.save(tmp_path / "model.safetensors")
    on_cpu = Detector.load(tmp_path / "model.safetensors", accelerator="cpu")
    assert largest_gap(fitted, on_cpu, probes) < 0.05


@pytest.mark.parametrize("method", ["auto", "occnn", "capsnet"])
def test_a_seed_repeats_on_the_gpu(method, fit, probes):
    assert largest_gap(fit(method, "auto"), fit(method, "auto"), probes) < 1e-4


@pytest.mark.parametrize("detail", ["fast", "normal", "fine"])
def test_each_detail_in_bfloat16_stays_near_float32(detail, fit, probes, tmp_path):
    fitted = fit("auto", "bfloat16", detail=detail)
    fitted.save(tmp_path / "model.safetensors")
    exact = Detector.load(tmp_path / "model.safetensors", accelerator="cpu", precision="float32")
    assert largest_gap(fitted, exact, probes) < 0.25


def test_capsnets_gradients_on_the_gpu_point_as_on_the_cpu():
    torch.manual_seed(0)
    model, images = CapsNet(1, 28, 4, 3, "pp", 0.5), torch.rand(8, 1, 28, 28)
    model.W.data *= 30  # long capsules, so that routing has something to do
    placed = copy.deepcopy(model).to(DEVICE)
    with hardware.repeatable():
        model.measure(images)["pp"].sum().backward()
        placed.measure(images.to(DEVICE))["pp"].sum().backward()
    for name in ("conv.weight", "primary_weight", "W"):
        ours, theirs = (m.get_parameter(name).grad.cpu().flatten() for m in (placed, model))
        assert torch.cosine_similarity(ours, theirs, 0) > 0.99
