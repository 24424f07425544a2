"""A histogram of any number of scores, in bounded memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from oneclass.detector.calibration import Calibration

_STEP = 0.02
_BARS = 40


class Histogram:
    """Counts scores in bins that have an edge at the threshold.

    The axis is linear near the threshold and logarithmic far from it. So the range need not be
    known beforehand, and one wild score doesn't squeeze all the others into one bar.
    """

    def __init__(self, calibration: Calibration) -> None:
        self.threshold = calibration.threshold
        self.unit = 2 * float(calibration.scores.std()) or 1.0
        self.bins: defaultdict[str, Counter[int]] = defaultdict(Counter)

    def add(self, kind: str, scores: Iterable[float]) -> None:
        places = (math.asinh((score - self.threshold) / self.unit) for score in scores)
        self.bins[kind].update(math.ceil(place / _STEP) - 1 for place in places)

    def chart(self) -> dict[str, Any]:
        """Lay out the bars of each kind, the threshold and the ticks, across 0 to 100."""
        used = [-1, 0, *(index for bins in self.bins.values() for index in bins)]
        merged = math.ceil((max(used) + 1 - min(used)) / _BARS)
        first, last = min(used) // merged, max(used) // merged + 1
        width = 100 / (last - first)

        def score_at(bar: float) -> float:
            return self.threshold + self.unit * math.sinh(bar * merged * _STEP)

        series = {}
        for kind, bins in self.bins.items():
            bars: Counter[int] = Counter()
            for index, count in bins.items():
                bars[index // merged] += count
            series[kind] = [
                {
                    "x": (bar - first) * width,
                    "count": n,
                    "low": score_at(bar),
                    "high": score_at(bar + 1),
                }
                for bar, n in sorted(bars.items())
            ]
        return {
            "series": series,
            "width": width,
            "threshold": self.threshold,
            "threshold_x": -first * width,
            "ticks": {x: score_at(first + x / width) for x in (0, 25, 50, 75, 100)},
        }
