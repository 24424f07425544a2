"""Files that released versions wrote must keep opening. Never regenerate these: add new ones."""

from pathlib import Path

import pytest

from oneclass import Detector
from oneclass.reporting import compare

STORED = Path(__file__).parent / "stored"


def test_a_format_1_detector_scores_as_it_did(digits):
    detector = Detector.load(STORED / "detector-1.safetensors")
    assert detector.score([digits[0][50], digits[1][0]]) == pytest.approx(
        [5.9828, 18.9469], rel=1e-4
    )
    assert detector.threshold == pytest.approx(8.3926, rel=1e-4)


def test_format_1_results_compare_as_they_did():
    (record,) = compare.table([STORED / "run-1"]).records
    assert (record["method"], record["auroc"]) == ("knn", pytest.approx(0.9067, abs=1e-4))
    assert record["low"] < record["auroc"] < record["high"]
