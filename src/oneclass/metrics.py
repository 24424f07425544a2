"""How well scores part anomalous images (label 1) from normal ones."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.classification import (
    binary_auroc,
    binary_average_precision,
    binary_roc,
)

from oneclass.errors import OneClassError


def _ranks(scores: Tensor, labels: Tensor) -> Tensor:
    """Scores as ranks in [0, 1], ties kept. torchmetrics puts anything else through a sigmoid."""
    if not scores.isfinite().all():
        raise OneClassError(
            "Some scores are NaN or infinite. If the method trains, lower method.lr."
        )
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


def summarise(scores: Tensor, labels: Tensor) -> dict[str, float]:
    roc = ROC.of(scores, labels)
    precision = binary_average_precision(_ranks(scores, labels), labels, validate_args=False)
    return {
        "auroc": auroc(scores, labels),
        "average_precision": float(precision),
        "fpr_at_95_recall": roc.fpr_at_95_recall,
        "eer": roc.equal_error_rate,
    }


def pixel_auroc(heatmaps: Tensor, masks: Tensor) -> float:
    """Over all pixels of all images, with the heat maps enlarged to the masks' size."""
    enlarged = torch.nn.functional.interpolate(heatmaps[:, None], masks.shape[1:], mode="bilinear")
    return auroc(enlarged.flatten(), masks.flatten().long())
