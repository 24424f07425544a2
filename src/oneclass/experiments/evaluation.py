"""Scoring a task's test images with a fitted model, and the figures and pictures that follow."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from oneclass import metrics
from oneclass.detector.fitting import Fitted
from oneclass.experiments import protocols
from oneclass.experiments.masks import Masks, pixel_metrics
from oneclass.experiments.protocols import Task
from oneclass.features import Features
from oneclass.features.cache import Extracted
from oneclass.images import decoding
from oneclass.images.levels import Levels
from oneclass.images.sources import Source
from oneclass.methods import inference
from oneclass.models import Mixture, Model
from oneclass.models.base import Details
from oneclass.reporting import pictures
from oneclass.reporting.results import TargetResult
from oneclass.runtime import distributed

_SHOWN = 8


def assess(
    task: Task, fitted: Fitted, test: Extracted, masks: Mapping[Source, Masks], fingerprint: str
) -> TargetResult:
    everything = [*task.normal, *task.anomalous]
    sources = [everything[row] for row in test.features.rows]
    labels = torch.from_numpy(test.features.rows >= len(task.normal)).long()
    anomalous = int(labels.sum())
    protocols.require_both_kinds(task.target, len(labels) - anomalous, anomalous)

    model = fitted.model
    details = _score_each_once(model, test.features)
    predicted = details.pop("label", None)
    details.pop("reason", None)
    scores = {"score": details["score"]} | {k: v for k, v in details.items() if v.ndim == 1}
    figures = metrics.summarise(scores["score"], labels)
    figures |= {f"auroc_{k}": metrics.auroc(v, labels) for k, v in scores.items() if k != "score"}
    if predicted is not None and task.normal_labels:
        classes = torch.tensor(task.normal_labels)[test.features.rows[labels.numpy() == 0]]
        figures["accuracy"] = float((predicted[labels == 0] == classes).double().mean())
    if "heatmap" in details and any(source in masks for source in sources):
        figures |= pixel_metrics(details["heatmap"].numpy(), [masks.get(s) for s in sources])

    result = TargetResult(
        target=task.target,
        fingerprint=fingerprint,
        metrics=figures,
        counts={
            "train_images": fitted.images,
            "normal_images": len(labels) - anomalous,
            "anomalous_images": anomalous,
        },
        images=[source.name for source in sources],
        labels=labels.tolist(),
        scores={name: values.tolist() for name, values in scores.items()},
        roc={name: metrics.ROC.of(values, labels).thinned() for name, values in scores.items()},
        pictures=_extremes(scores["score"], sources, fitted.extractor.levels)
        | _reconstructions(model, test.features, labels),
        unreadable={error.name: error.reason for error in (*fitted.unreadable, *test.errors)},
    )
    if isinstance(model, Mixture):
        alphas = np.linspace(0, 1, 11).tolist()
        result.auroc_by_alpha = [[a, metrics.auroc(model.mix(details, a), labels)] for a in alphas]
    return result


def _score_each_once(model: Model, test: Features) -> Details:
    """Under DDP the processes take consecutive shares, with no padding to even them out."""
    share = np.array_split(np.arange(len(test)), distributed.world_size())[distributed.rank()]
    own = inference.evaluate(model, test.subset(share)) if len(share) else None
    return inference.concatenate([details for details in distributed.gather(own) if details])


def _extremes(scores: Tensor, sources: Sequence[Source], levels: Levels) -> dict[str, object]:
    order = scores.argsort(descending=True, stable=True).tolist()
    ends = {"most": order[:_SHOWN], "least": order[::-1][:_SHOWN]}
    return {
        end: [
            [row, pictures.thumbnail(decoding.picture(sources[row], levels, 112))] for row in rows
        ]
        for end, rows in ends.items()
    }


@torch.no_grad()
def _reconstructions(model: Model, test: Features, labels: Tensor) -> dict[str, object]:
    """Evenly spaced normal and anomalous images, where the model can rebuild its input."""
    if model.reads != ("pixels",):
        return {}
    kinds = [np.flatnonzero(labels.numpy() == label) for label in (0, 1)]
    shown = [rows[np.unique(np.linspace(0, len(rows) - 1, _SHOWN).astype(int))] for rows in kinds]
    (originals,) = inference.inputs_for(model, test.subset(np.concatenate(shown)))
    if (rebuilt := model.details(originals).get("reconstruction")) is None:
        return {}
    sizes = [len(rows) for rows in shown]
    pairs = zip(originals.cpu().split(sizes), rebuilt.cpu().split(sizes), strict=True)
    sheets = [pictures.above(top.numpy(), bottom.numpy()) for top, bottom in pairs]
    return {"reconstructions": dict(zip(("normal", "anomalous"), sheets, strict=True))}
