"""The trunk in 8-bit integers."""

import numpy as np
import pytest
import torch
from scenes import fit, frames, marked
from sklearn.datasets import load_sample_image

from oneclass import Detector, OneClassError, config
from oneclass.runtime import integers, private_ops


@pytest.mark.parametrize("zero", [16, 128])
@pytest.mark.parametrize("kernel", [True, False], ids=["oneDNN", "floats"])
def test_a_layer_multiplies_rounded_rows_by_rounded_weights(zero, kernel, monkeypatch):
    if not kernel:
        monkeypatch.setattr(private_ops, "has_int8", lambda: False)
    torch.manual_seed(0)
    layer = torch.nn.Linear(200, 30).requires_grad_(False)
    x = torch.randn(2, 9, 200) * torch.logspace(-3, 3, 9)[:, None]
    x[0, 0], x[1, 1], layer.weight[0] = 0, x[1, 1].abs().max(), 1  # nothing, and the largest sum

    rows, weight = x.double().numpy(), layer.weight.double().numpy()
    step = np.maximum(rows.max(2) / (255 - zero), -rows.min(2) / zero)[..., None] + 1e-30
    unit = np.abs(weight).max(1, keepdims=True) / 63
    expected = (np.round(rows / step) * step) @ (np.round(weight / unit) * unit).T
    error = integers.linear(layer, x, zero).numpy() - layer.bias.numpy() - expected
    assert (np.abs(error) <= 1e-3 * np.abs(expected).max(2, keepdims=True) + 1e-6).all()


def test_features_stay_near_float32s_on_a_photograph_and_in_black_and_white():
    """Rounding the first block's MLP would move the second's by a third of their length."""
    photo = torch.tensor(load_sample_image("china.jpg")[:336:2, 100:436:2]).permute(2, 0, 1) / 255
    pixels = torch.stack([photo, (photo.mean(0) > 0.5).float().expand(3, -1, -1)])
    backbone = config.build(config.compose("auto", None, {})["backbone"], "backbone")
    exact, rounded = (
        backbone.placed(torch.device("cpu"), precision)(pixels, ["patches"])["patches"].float()
        for precision in ("float32", "int8")
    )
    gaps = (exact - rounded).norm(dim=3).mean((1, 2))
    assert ((gaps > 0) & (gaps < 0.1)).all()


def test_a_detector_keeps_its_arithmetic_on_hardware_without_int8(tmp_path, monkeypatch):
    new = frames("temple", 4, seed=1)
    new += [marked(frame) for frame in new[:2]]
    fitted = fit(frames("temple", 20), settings={"precision": "int8", "trainer.accelerator": "cpu"})
    here = fitted.score(new)
    assert [fitted.score(frame)[0] for frame in new] == pytest.approx(here, abs=1e-3)
    fitted.save(tmp_path / "m")
    monkeypatch.setattr(private_ops, "has_int8", lambda: False)
    moved = Detector.load(tmp_path / "m", accelerator="cpu")
    assert moved.extractor.backbone.precision == "int8"
    assert moved.score(new) == pytest.approx(
        here, abs=0.25 * fitted.calibration.scores.std().item()
    )


def test_other_networks_refuse_int8():
    with pytest.raises(OneClassError, match="no int8 form"):
        Detector.fit(frames("temple", 5), backbone="resnet18", settings={"precision": "int8"})
