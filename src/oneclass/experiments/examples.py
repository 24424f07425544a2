"""Choose and draw the test images that a run's report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oneclass.experiments.masks import union_of
from oneclass.features import Features
from oneclass.images import decoding
from oneclass.images.levels import Levels
from oneclass.images.sources import Source
from oneclass.methods import inference
from oneclass.models import Model
from oneclass.reporting import panels, pictures

Masks = Mapping[Source, Sequence[Source]]  # by image

_SHOWN, _SHOWN_WITH_MAPS, _TYPICAL = 8, 6, 4  # images
_SIDE, _SIDE_WITH_MAPS = 124, 176  # pixels, so that the rows fill the page


@dataclass(frozen=True)
class Tested:
    """A task's readable test images, and what the model made of them."""

    sources: Sequence[Source]
    labels: np.ndarray
    scores: np.ndarray
    heatmaps: np.ndarray | None
    masks: Masks


def mistakes(tested: Tested, levels: Levels) -> dict[str, Any]:
    """Draw the anomalous images that score lowest and the normal ones that score highest.

    With heat maps, some anomalous images from across the rest show what is typical.
    """
    rising = np.argsort(tested.scores, kind="stable")
    normal, anomalous = (rising[tested.labels[rising] == label] for label in (0, 1))
    count = _SHOWN if tested.heatmaps is None else _SHOWN_WITH_MAPS
    shown = {"misses": anomalous[:count], "false_alarms": normal[::-1][:count]}
    scale = None
    if tested.heatmaps is not None:
        parts = np.array_split(anomalous[count:], _TYPICAL)
        shown["typical"] = np.array([part[len(part) // 2] for part in parts if len(part)])
        scale = _heat_range(tested.heatmaps, tested.labels)
    drawn = {
        kind: [[row, _draw(tested, row, levels, scale)] for row in rows.tolist()]
        for kind, rows in shown.items()
    }
    return drawn | {"heat_range": scale}


def _heat_range(heatmaps: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Span the colours from a typical normal pixel to a typical anomalous image's peak."""
    peaks = heatmaps.max((1, 2))
    high = max(np.median(peaks[labels == 1]), np.median(peaks[labels == 0]))
    return float(np.median(heatmaps[labels == 0])), float(high)


def _draw(
    tested: Tested, row: int, levels: Levels, scale: tuple[float, float] | None
) -> dict[str, str]:
    source = tested.sources[row]
    side = _SIDE if scale is None else _SIDE_WITH_MAPS
    drawn = {"image": panels.fitted(decoding.picture(source, levels, side), side)}
    if tested.heatmaps is not None and scale is not None:
        drawn["heat map"] = panels.heat(drawn["image"], tested.heatmaps[row], *scale)
    if masks := tested.masks.get(source):
        drawn["mask"] = panels.mask(union_of(masks), drawn["image"].size)
    return {name: panels.uri(picture) for name, picture in drawn.items()}


@torch.no_grad()
def reconstructions(model: Model, test: Features, labels: Tensor) -> dict[str, object]:
    """Draw evenly spaced normal and anomalous images, where the model can rebuild its input."""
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
