"""What a detector says about one image, and the same as a plain record."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from oneclass.detector import regions
from oneclass.detector.drift import Drift
from oneclass.detector.regions import Region, Size
from oneclass.errors import UnreadableImage
from oneclass.images.sources import Source


@dataclass(frozen=True)
class Verdict:
    """One image's score, whether it is anomalous, and where."""

    source: Source
    score: float
    p_value: float
    anomalous: bool
    heatmap: np.ndarray | None = field(repr=False)  # a grid of cells over the whole upright image
    size: Size  # of the upright original
    regions: tuple[Region, ...] = ()  # worst first; none in a normal image
    coarse_mask: np.ndarray | None = field(default=None, repr=False)  # of the regions
    label: str | None = None  # the most similar class, if the detector has classes
    reason: str | None = None  # why it is anomalous, where the heat map can't show that
    drift: Drift | None = None  # the notice that stands for the recent frames, up to this one

    def mask(self) -> np.ndarray:
        """True inside the regions, as (height, width) of the upright original."""
        if self.coarse_mask is None:
            return np.zeros(self.size[::-1], bool)
        return regions.enlarged(self.coarse_mask, self.size)


Outcome = Verdict | UnreadableImage


def record(outcome: Outcome) -> dict[str, Any]:
    """Turn a verdict or an error into the values that every kind of output shows."""
    if isinstance(outcome, UnreadableImage):
        blank = dict.fromkeys(
            ("image", "score", "anomalous", "error", "p_value", "reason", "drift")
        )
        known = {"image": outcome.name, "error": outcome.reason, "regions": []}
        return blank | known | outcome.position
    return {
        "image": outcome.source.name,
        "score": outcome.score,
        "anomalous": outcome.anomalous,
        "error": None,
        "p_value": outcome.p_value,
        **({} if outcome.label is None else {"label": outcome.label}),
        "reason": outcome.reason,
        "regions": [asdict(region) | {"box": list(region.box)} for region in outcome.regions],
        "drift": list(outcome.drift.kinds) if outcome.drift else None,
        **outcome.source.position,
    }
