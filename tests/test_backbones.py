import os

import numpy as np
import pytest
import timm
import torch
import torchvision
from timm.data import create_transform, resolve_model_data_config

from oneclass import Detector, OneClassError, config
from oneclass.features import Extractor
from oneclass.levels import Levels
from oneclass.sources import as_sources


def build(choice, **settings):
    settings = {f"backbone.{key}": value for key, value in settings.items()}
    return config.build(config.compose("knn", choice, settings)["backbone"], "backbone")


@pytest.mark.parametrize(
    ("choice", "settings", "grid"),
    [
        ("vgg16", {}, (14, 14, 1024)),
        ("resnet18", {}, (14, 14, 384)),
        ("wide_resnet50", {}, (14, 14, 1536)),
        ("dinov2_small", {}, (16, 16, 384)),
        ("dinov2_base", {}, (16, 16, 768)),
        ("timm", {"name": "resnet50.a1_in1k"}, (14, 14, 1024)),
    ],
)
def test_features_are_timms_own_with_its_preprocessing(choice, settings, grid, photo):
    backbone = build(choice, **settings)
    size = {"img_size": 224} if "dino" in choice else {}
    plain = timm.create_model(backbone.spec.name, pretrained=True, num_classes=0, **size).eval()
    whole = {"input_size": (3, 224, 224), "crop_pct": 1, "crop_mode": "squash"}
    with torch.no_grad():
        expected = plain(create_transform(**resolve_model_data_config(plain) | whole)(photo)[None])[
            0
        ]
    pixels = Extractor(backbone, Levels()).pixels(next(as_sources(photo)))
    found = backbone(torch.tensor(pixels).permute(2, 0, 1)[None] / 255, ["embedding", "patches"])
    embedding = found["embedding"][0]
    if choice == "vgg16":  # ours stops before fc7's ReLU
        assert embedding.min() < 0
        embedding = embedding.relu()
    assert (embedding - expected).norm() < 1e-4 * expected.norm()
    assert found["patches"].shape[1:] == grid


def test_a_torchvision_file_loads_with_or_without_its_classifier(tmp_path):
    network = torchvision.models.resnet18().eval()
    torch.save(network.state_dict(), tmp_path / "whole.pth")
    network.fc = torch.nn.Identity()
    torch.save({"state_dict": network.state_dict()}, tmp_path / "headless.pth")
    whole, headless = (
        build("resnet18", weights=str(tmp_path / f"{n}.pth")) for n in ("whole", "headless")
    )
    assert whole.digest == headless.digest
    assert torch.equal(whole.network.conv1.weight, network.conv1.weight)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("choice", ["resnet18", "alexnet"])
@pytest.mark.parametrize("kind", ["missing", "text", "empty", "partial", "code"])
def test_bad_weights_are_refused_and_never_left_random(choice, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    partial = dict(list(torchvision.models.resnet18().state_dict().items())[:-8])
    if kind == "text":
        (tmp_path / "w.pth").write_text("<html>Not found</html>")
    elif kind != "missing":
        torch.save({"empty": {}, "partial": partial, "code": Payload()}[kind], tmp_path / "w.pth")
    with pytest.raises(OneClassError, match=r"backbone\.weights.*w\.pth"):
        build(choice, weights="w.pth")
    assert not (tmp_path / "ran").exists()


def test_an_unknown_timm_model_is_refused():
    with pytest.raises(OneClassError, match="no model 'resnet19'"):
        build("timm", name="resnet19")


def test_a_detector_gives_the_same_scores_in_bfloat16(digits, tmp_path):
    settings = {"precision": "float32", "backbone.image_size": 56}
    fitted = Detector.fit(digits[0][:30], settings=settings)
    fitted.save(tmp_path / "model.safetensors")
    low = Detector.load(tmp_path / "model.safetensors", precision="bfloat16")
    gaps = np.abs(low.score(digits[0][30:36]) - fitted.score(digits[0][30:36]))
    assert 0 < gaps.max() < 0.25 * fitted.calibration.scores.std()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", ["auto", "occnn", "capsnet"])
def test_a_detector_fitted_on_the_gpu_gives_the_same_scores_on_the_cpu(method, digits, tmp_path):
    fitted = Detector.fit(digits[0][:60], method=method)
    assert fitted.extractor.backbone.device.type == "cuda"
    fitted.save(tmp_path / "model.safetensors")
    on_cpu = Detector.load(tmp_path / "model.safetensors", accelerator="cpu")
    gaps = np.abs(on_cpu.score(digits[0][60:80]) - fitted.score(digits[0][60:80]))
    assert gaps.max() < 0.25 * fitted.calibration.scores.std()
