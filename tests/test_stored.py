"""Files that released versions wrote must keep opening. Never regenerate these: add new ones."""

from pathlib import Path

import pytest
import safetensors.torch
from huggingface_hub import hf_hub_download
from stored_images import as_large_jpeg, as_twelve_bits, frames

from oneclass import Detector
from oneclass.reporting import compare

STORED = Path(__file__).parent / "stored"


def test_a_format_1_detector_scores_as_it_did(digits):
    detector = Detector.load(STORED / "detector-1.safetensors")
    assert detector.score([digits[0][50], digits[1][0]]) == pytest.approx(
        [5.9828, 18.9469], rel=1e-4
    )
    assert detector.threshold == pytest.approx(8.3926, rel=1e-4)


def with_its_weights(stored, folder):
    """Put back the published tensors that were left out of a stored file to keep it small.

    The file's own checksum then proves that it is the one which the release wrote.
    """
    hub = hf_hub_download("timm/vit_small_patch14_dinov2.lvd142m", "model.safetensors")
    tensors = {f"backbone.network.{k}": v for k, v in safetensors.torch.load_file(hub).items()}
    with safetensors.safe_open(stored, "pt") as file:
        metadata = file.metadata()
    whole = folder / stored.name
    safetensors.torch.save_file(tensors | safetensors.torch.load_file(stored), whole, metadata)
    return whole


# The threshold, the hottest pixel of the scratched frame, and the four scores.
RELEASED = {
    "1-auto": (2.55213, 0.70622, [2.4094, 14.1855, 99.0824, 14.1395]),
    "1-auto-deep": (3.44410, 0.56008, [1.6519, 15.8289, 28.0811, 15.8188]),  # at 60 pixels
    "1-auto-0.1.0": (2.35603, 0.69142, [2.0858, 7.4152, 75.2802, 7.3921]),
    "2-auto": (3.10313, 2.31734, [3.6052, 7.38, 22.6548, 7.3789]),
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_stored_auto_detector_scores_as_it_did(name, tmp_path):
    threshold, hottest, scores = RELEASED[name]
    detector = Detector.load(with_its_weights(STORED / f"detector-{name}.safetensors", tmp_path))
    images = frames()[16:]
    jpeg = as_large_jpeg(images[1], tmp_path)
    images = [as_twelve_bits(image) if "deep" in name else image for image in images]
    detector.save(tmp_path / "saved again")
    for same in (detector, Detector.load(tmp_path / "saved again")):
        tolerance = 0.01 * float(same.calibration.scores.std())
        assert same.score([*images, jpeg]) == pytest.approx(scores, abs=tolerance)
        assert same.threshold == pytest.approx(threshold, abs=1e-5)
        assert same.heatmap(images[1]).max() == pytest.approx(hottest, abs=1e-3)


def test_format_1_results_compare_as_they_did():
    (record,) = compare.table([STORED / "run-1"]).records
    assert (record["method"], record["auroc"]) == ("knn", pytest.approx(0.9067, abs=1e-4))
    assert record["low"] < record["auroc"] < record["high"]
