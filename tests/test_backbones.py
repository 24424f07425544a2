import os

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from timm.data import create_transform, resolve_model_data_config

from oneclass import Detector, OneClassError, config
from oneclass.features import Extractor
from oneclass.images.levels import Levels
from oneclass.images.sources import as_sources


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
    pixels = Extractor(backbone, Levels()).pixels(next(as_sources(photo))).pixels
    found = backbone(torch.tensor(pixels).permute(2, 0, 1)[None] / 255, ["embedding", "patches"])
    embedding = found["embedding"][0]
    if choice == "vgg16":  # ours stops before fc7's ReLU
        assert embedding.min() < 0
        embedding = embedding.relu()
    assert (embedding - expected).norm() < 1e-4 * expected.norm()
    assert found["patches"].shape[1:] == grid


@pytest.fixture(scope="module")
def timms_dinov2():
    name = "vit_small_patch14_dinov2.lvd142m"
    return timm.create_model(name, pretrained=True, dynamic_img_size=True).eval()


def batch_of(photo, width, height):
    return torch.tensor(np.array(photo.resize((width, height)))).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize("size", [(70, 70), (224, 224), (126, 56), (28, 560)])
def test_our_dinov2_has_timms_weights_and_tokens(size, photo, timms_dinov2):
    ours, x = build("dinov2_small", image_size=56), batch_of(photo, *size)
    # Detector files hold these names, whichever of the two networks wrote them.
    assert list(ours.network.state_dict()) == list(timms_dinov2.state_dict())
    torch.testing.assert_close(dict(ours.network.state_dict()), dict(timms_dinov2.state_dict()))
    with torch.no_grad():
        blocks = timms_dinov2.forward_intermediates(
            (x - ours.mean) / ours.std, norm=True, intermediates_only=True
        )
    for layer, numbers in (("6+8+9+12", (6, 8, 9, 12)), ("blend", (9, 12)), ("norm", (12,))):
        expected = F.normalize(sum(F.normalize(blocks[number - 1]) for number in numbers))
        found = F.normalize(ours.network((x - ours.mean) / ours.std, [layer])[1][layer], dim=2)
        assert (found - expected.flatten(2).mT).abs().max() < 1e-3
    if size[0] == size[1]:
        found = ours.with_spec(patch_layers=["norm"])(x, ["patches"])["patches"]
        assert (found - F.normalize(blocks[-1]).permute(0, 2, 3, 1)).abs().max() < 1e-3


def test_chosen_patches_go_through_in_tiles_as_they_would_through_timm(photo, timms_dinov2):
    x = torch.cat([batch_of(photo, 126, 56), batch_of(photo.rotate(180), 126, 56)])
    chosen = torch.stack([torch.arange(0, 36, 3), torch.arange(35, 23, -1)])
    _, found = build("dinov2_small", image_size=56).network(x, ["blocks.11"], chosen, tiles=2)
    with torch.no_grad():
        tokens = timms_dinov2._pos_embed(timms_dinov2.patch_embed(x))
        for own, places, ours in zip(tokens, chosen, found["blocks.11"], strict=True):
            tiles = torch.stack([torch.cat([own[:1], own[1 + tile]]) for tile in places.split(6)])
            expected = timms_dinov2.blocks(tiles)[:, 1:].flatten(0, 1)
            assert (ours - expected).norm() < 1e-3 * expected.norm()


def test_past_the_last_layer_read_the_class_token_sees_some_of_the_patches(photo, timms_dinov2):
    x = batch_of(photo, 126, 56)
    found, _ = build("dinov2_small", image_size=56).network(x, ["6+9"], thinning=3)
    with torch.no_grad():
        tokens = timms_dinov2.blocks[:9](timms_dinov2._pos_embed(timms_dinov2.patch_embed(x)))
        expected = timms_dinov2.norm(timms_dinov2.blocks[9:](tokens[:, ::3]))[:, 0]
    assert (found - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("layer", ["blocks.5", "blocks.5.ls2", "blocks"])
def test_any_layer_of_dinov2_may_give_the_patches(layer, digits, tmp_path):
    settings = {"backbone.image_size": 28, "backbone.patch_layers": [layer]}
    fitted = Detector.fit(digits[0][:5], settings=settings)
    fitted.save(tmp_path / "m")
    assert Detector.load(tmp_path / "m").score(digits[1][0]) == fitted.score(digits[1][0])


def test_dinov2_loads_from_a_file_as_meta_publishes_it(tmp_path):
    default = build("dinov2_small")
    state = timm.create_model(default.spec.name, pretrained=True).state_dict()
    torch.save(state | {"mask_token": torch.zeros(1, 384)}, tmp_path / "w.pth")
    assert build("dinov2_small", weights=str(tmp_path / "w.pth")).digest == default.digest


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


@pytest.mark.parametrize("choice", ["resnet18", "alexnet", "dinov2_small"])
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


def test_an_image_smaller_than_a_patch_is_refused():
    with pytest.raises(OneClassError, match="can't take images of 8 pixels"):
        build("dinov2_small", image_size=8)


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
