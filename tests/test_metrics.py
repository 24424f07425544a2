import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

from oneclass import OneClassError, metrics
from oneclass.detector.calibration import Calibration, images_needed
from oneclass.reporting.bootstrap import weighted_auroc


@st.composite
def tests(draw):
    """Scores with ties, at any scale and offset, and labels of both kinds."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    labels = np.r_[0, 1, rng.integers(2, size=draw(st.integers(0, 200)))]
    scores = (rng.normal(size=len(labels)) + labels).round(draw(st.integers(0, 3)))
    scale, offset = (
        draw(st.sampled_from([1e-20, 1e-3, 1, 1e4, 1e20])),
        draw(st.sampled_from([0, 50])),
    )
    return ((scores + offset) * scale).astype(np.float32), labels


tests.__test__ = False


@given(tests())
def test_figures_equal_scikit_learns(test):
    scores, labels = test
    ours = metrics.summarise(torch.from_numpy(scores), torch.from_numpy(labels))
    fpr, tpr, _ = sklearn.roc_curve(labels, scores, drop_intermediate=False)
    assert ours["auroc"] == pytest.approx(sklearn.roc_auc_score(labels, scores), abs=1e-6)
    assert ours["average_precision"] == pytest.approx(
        sklearn.average_precision_score(labels, scores), abs=1e-6
    )
    best = max(
        2 * (labels & (scores >= t)).sum() / (labels.sum() + (scores >= t).sum()) for t in scores
    )
    assert ours["f1_max"] == pytest.approx(best, abs=1e-6)
    assert ours["fpr_at_95_recall"] == pytest.approx(fpr[tpr >= 0.95].min(), abs=1e-6)
    assert (
        np.minimum(fpr, 1 - tpr).max() - 1e-6
        <= ours["eer"]
        <= np.maximum(fpr, 1 - tpr).min() + 1e-6
    )


@given(tests())
def test_the_bootstrap_weighs_as_scikit_learn_does(test):
    scores, labels = test
    weights = np.random.default_rng(0).exponential(size=(len(scores), 2))
    expected = [sklearn.roc_auc_score(labels, scores, sample_weight=w) for w in weights.T]
    assert weighted_auroc(scores, labels, weights) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("scores", "labels", "cause"),
    [
        ([1.0, 2.0], [1, 1], "one class"),
        ([1.0, 2.0], [0, 0], "one class"),
        ([1.0, np.nan], [0, 1], "NaN"),
    ],
)
def test_meaningless_input_is_an_error(scores, labels, cause):
    with pytest.raises(OneClassError, match=cause):
        metrics.auroc(torch.tensor(scores), torch.tensor(labels))


@given(st.integers(2, 400), st.sampled_from([0.001, 0.01, 0.05, 0.1, 0.3]))
def test_the_threshold_is_the_lowest_that_keeps_the_rate(count, rate):
    calibration = Calibration(np.arange(count, dtype=np.float32), rate)
    new = np.arange(count + 1) - 0.5  # one score in each of the equally likely ranks
    flagged = new > calibration.threshold
    assert flagged.mean() <= calibration.false_alarm_rate + 1e-12 < flagged.mean() + 1 / (count + 1)
    assert (flagged == (calibration.p_values(new) <= calibration.false_alarm_rate + 1e-12)).all()
    assert (calibration.shortfall() is None) == (calibration.false_alarm_rate == rate)


def test_five_percent_needs_nineteen_images():
    assert [images_needed(rate) for rate in (0.05, 0.01, 0.1)] == [19, 99, 9]
