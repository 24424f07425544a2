"""How well scores separate anomalous images or pixels (label 1) from normal ones."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torchmetrics.functional.classification import (
    binary_auroc,
    binary_average_precision,
    binary_precision_recall_curve,
    binary_roc,
)

from oneclass.errors import OneClassError

_NOT_FINITE = "Some scores are NaN or infinite. If the method trains, lower method.lr."


def _ranks(scores: Tensor, labels: Tensor) -> Tensor:
    """Scores as ranks in [0, 1], ties kept. torchmetrics puts anything else through a sigmoid."""
    if not scores.isfinite().all():
        raise OneClassError(_NOT_FINITE)
    if labels.min() == labels.max():
        raise OneClassError(
            "The test set has one class only. AUROC needs normal and anomalous images."
        )
    distinct, ranks = scores.unique(return_inverse=True)
    return ranks.double() / len(distinct)


def auroc(scores: Tensor, labels: Tensor) -> float:
    return float(binary_auroc(_ranks(scores, labels), labels, validate_args=False))


@dataclass(frozen=True)
class ROC:
    fpr: np.ndarray
    tpr: np.ndarray

    @classmethod
    def of(cls, scores: Tensor, labels: Tensor) -> "ROC":
        fpr, tpr, _ = binary_roc(_ranks(scores, labels), labels, validate_args=False)
        return cls(fpr.double().numpy(), tpr.double().numpy())

    @property
    def fpr_at_95_recall(self) -> float:
        return float(self.fpr[np.argmax(self.tpr >= 0.95 - 1e-7)])  # the rates are float32

    @property
    def equal_error_rate(self) -> float:
        """Where false alarms and misses are equally frequent, between two thresholds if need be."""
        return float(np.interp(0, self.fpr + self.tpr - 1, self.fpr))

    def thinned(self, most: int = 120) -> list[list[float]]:
        """Points spaced evenly along the curve, for drawing."""
        kept = np.unique(np.searchsorted(self.fpr + self.tpr, np.linspace(0, 2, most)))
        kept = np.union1d(kept, np.maximum(kept - 1, 0)).clip(max=len(self.fpr) - 1)
        return np.stack([self.fpr[kept], self.tpr[kept]], axis=1).round(4).tolist()


def f1_max(scores: Tensor, labels: Tensor) -> float:
    """Compute the highest F1 score that any threshold gives."""
    ranks = _ranks(scores, labels)
    precision, recall, _ = binary_precision_recall_curve(ranks, labels, validate_args=False)
    return float((2 * precision * recall / (precision + recall)).nan_to_num().max())


def summarise(scores: Tensor, labels: Tensor) -> dict[str, float]:
    roc = ROC.of(scores, labels)
    precision = binary_average_precision(_ranks(scores, labels), labels, validate_args=False)
    return {
        "auroc": auroc(scores, labels),
        "average_precision": float(precision),
        "f1_max": f1_max(scores, labels),
        "fpr_at_95_recall": roc.fpr_at_95_recall,
        "eer": roc.equal_error_rate,
    }


class PixelCounts:
    """Histograms of pixel scores, from which pixel metrics follow in constant memory.

    A bin is the leading bits of a score's float32 distance from the `lowest` score. So bins are
    at most 1/4096 of that distance wide, however far off the highest score is.
    """

    _DROPPED_BITS = 11
    AUPRO_FPR = 0.3

    def __init__(self, lowest: float) -> None:
        self._lowest, self.regions = np.float32(lowest), 0
        self._normal, self._defect, self._overlap = np.zeros((3, 2 ** (31 - self._DROPPED_BITS)))

    def add(self, scores: np.ndarray, regions: np.ndarray) -> None:
        """Count one image's pixels. `regions` numbers its defects from 1, and is 0 elsewhere."""
        if not np.isfinite(scores).all():
            raise OneClassError(_NOT_FINITE)
        distances = np.abs(scores - self._lowest, dtype=np.float32)  # rounding may undershoot
        bins, defect = distances.view(np.int32) >> self._DROPPED_BITS, regions > 0
        areas = np.bincount(regions[defect], minlength=1)
        self.regions += len(areas) - 1
        self._normal += np.bincount(bins[~defect], minlength=len(self._normal))
        np.add.at(self._defect, bins[defect], 1.0)
        np.add.at(self._overlap, bins[defect], 1 / areas[regions[defect]])

    def summarise(self) -> dict[str, float]:
        """Compute pixel AUROC, average precision, F1-max and AUPRO (Bergmann et al., 2021).

        AUPRO is the mean share of each region that is found, averaged over the false positive
        rates up to 0.3. It weighs a speck as much as a large defect.
        """
        used = np.flatnonzero(self._normal + self._defect)[::-1]
        false, true, overlap = (
            np.r_[0, counts[used].cumsum()]
            for counts in (self._normal, self._defect, self._overlap)
        )
        if not (false[-1] and true[-1]):
            raise OneClassError("The masks mark all pixels or none. Pixel metrics need both kinds.")
        fpr, recall = false / false[-1], true / true[-1]
        return {
            "pixel_auroc": _mean_height(fpr, recall, up_to=1),
            "pixel_ap": float(np.diff(recall) @ (true[1:] / (true + false)[1:])),
            "pixel_f1_max": float((2 * true / (true + false + true[-1])).max()),
            "aupro": _mean_height(fpr, overlap / self.regions, up_to=self.AUPRO_FPR),
        }


def _mean_height(x: np.ndarray, y: np.ndarray, up_to: float) -> float:
    """Compute the area under a curve from 0 to `up_to`, as a share of that width."""
    before = x < up_to
    end = int(before.sum())
    last = np.interp(up_to, x[end - 1 : end + 1], y[end - 1 : end + 1])
    x, y = np.r_[x[before], up_to], np.r_[y[before], last]
    return float(np.diff(x) @ (y[1:] + y[:-1]) / 2 / up_to)
