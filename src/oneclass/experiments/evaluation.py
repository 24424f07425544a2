"""Score a task's test images with a fitted model, and compute the figures that follow."""

import numpy as np
import torch

from oneclass import metrics
from oneclass.detector.fitting import Fitted
from oneclass.experiments import examples, protocols
from oneclass.experiments.masks import pixel_metrics
from oneclass.experiments.protocols import Task
from oneclass.features import Features
from oneclass.features.cache import Extracted
from oneclass.methods import inference
from oneclass.models import Mixture, Model
from oneclass.models.base import Details
from oneclass.reporting.results import TargetResult
from oneclass.runtime import distributed


def assess(
    task: Task, fitted: Fitted, test: Extracted, masks: examples.Masks, fingerprint: str
) -> tuple[TargetResult, np.ndarray | None]:
    """Test a model. Return its result, and the readable images' heat maps if it makes any."""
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
    heatmaps = details["heatmap"].numpy() if "heatmap" in details else None
    if heatmaps is not None and any(source in masks for source in sources):
        figures |= pixel_metrics(heatmaps, [masks.get(source) for source in sources])
    tested = examples.Tested(sources, labels.numpy(), scores["score"].numpy(), heatmaps, masks)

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
        pictures=examples.mistakes(tested, fitted.extractor.levels)
        | examples.reconstructions(model, test.features, labels),
        unreadable={error.name: error.reason for error in (*fitted.unreadable, *test.errors)},
    )
    if isinstance(model, Mixture):
        alphas = np.linspace(0, 1, 11).tolist()
        result.auroc_by_alpha = [[a, metrics.auroc(model.mix(details, a), labels)] for a in alphas]
    return result, heatmaps


def _score_each_once(model: Model, test: Features) -> Details:
    """Under DDP the processes take consecutive shares, with no padding to even them out."""
    share = np.array_split(np.arange(len(test)), distributed.world_size())[distributed.rank()]
    own = inference.evaluate(model, test.subset(share)) if len(share) else None
    return inference.concatenate([details for details in distributed.gather(own) if details])
