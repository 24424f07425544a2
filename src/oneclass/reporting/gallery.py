"""The page that `oneclass score` writes."""

import heapq
import itertools
from collections.abc import Mapping
from pathlib import Path

from oneclass.detector import Detector, Verdict
from oneclass.detector.verdict import Outcome
from oneclass.errors import UnreadableImage
from oneclass.reporting import pages
from oneclass.reporting.cards import cards
from oneclass.reporting.histogram import Histogram
from oneclass.runtime import files

SHOWN = 200
_NORMAL_SHOWN = 40  # at least, since the nearest misses are among them


class Gallery:
    """Keeps only the worst images of each verdict, so that its memory and its page have a bound."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self.histogram = Histogram(detector.calibration)
        self.worst: dict[str, list[tuple[float, int, Verdict]]] = {"anomalous": [], "normal": []}
        self.errors: list[str] = []
        self._order = itertools.count(0, -1)

    def add(self, outcome: Outcome) -> None:
        if isinstance(outcome, UnreadableImage):
            if len(self.errors) < SHOWN:
                self.errors.append(str(outcome))
            return
        kind = "anomalous" if outcome.anomalous else "normal"
        self.histogram.add(kind, [outcome.score])
        push = heapq.heappush if len(self.worst[kind]) < SHOWN else heapq.heappushpop
        push(self.worst[kind], (outcome.score, next(self._order), outcome))

    def write(self, path: Path, counts: Mapping[str, int]) -> list[str]:
        """Write the page, and return a message for each picture that it lacks."""
        anomalous, normal = (sorted(kept, reverse=True) for kept in self.worst.values())
        normal = normal[: max(SHOWN - len(anomalous), _NORMAL_SHOWN)]
        shown = cards([verdict for *_, verdict in anomalous + normal], self.detector)
        values = {"cards": shown, "chart": self.histogram.chart(), "errors": self.errors}
        files.write_text(
            path, pages.render("gallery.html", detector=self.detector, counts=counts, **values)
        )
        return [card.failure for card in shown if card.failure]
