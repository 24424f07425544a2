"""Where there is no GPU, a pretended one checks that no tensor is left on the wrong device."""

import numpy as np
import pretend_gpu
import pytest
import torch

from oneclass import Detector

pytestmark = pytest.mark.filterwarnings("ignore:CUDA is not available")


def test_the_pretended_gpu_refuses_what_cuda_would(monkeypatch):
    with pretend_gpu.install(monkeypatch) as gpu:
        here, there = torch.ones(2), torch.ones(2).to("cuda") + 1
        assert (there[here > 0].cpu() + here).numpy().tolist() == [3, 3] and not gpu.faults
        there.mul(here).numpy()
    assert gpu.faults == {"mul across devices", "numpy"}


@pytest.mark.parametrize("method", ["auto", "occnn", "capsnet"])
def test_a_detector_keeps_its_tensors_on_the_gpu(method, digits, tmp_path, monkeypatch):
    good, labels = np.r_[digits[0][:10], digits[1][:10]], ["zero"] * 10 + ["one"] * 10
    settings = {"backbone.image_size": 28, "trainer.max_steps": 2}
    defects = digits[4][:3] if method == "auto" else None
    with pretend_gpu.install(monkeypatch) as gpu:
        fitted = Detector.fit(good, labels, method=method, settings=settings, defects=defects)
        fitted.save(tmp_path / "model.safetensors")
        loaded = Detector.load(tmp_path / "model.safetensors")
        assert loaded.extractor.backbone.device.type == "cuda"
        assert np.isfinite(loaded.score(digits[4][:3])).all()
    assert not gpu.faults
