"""Heat maps and the page that `oneclass score` writes."""

import heapq
import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path

from PIL import Image

from oneclass import files, images
from oneclass.detector import Detector, Verdict
from oneclass.errors import UnreadableImage
from oneclass.reporting import pages, pictures
from oneclass.sources import Source

_HEATMAP_SIZE = 2048  # the longer side at most
_CARD_SIZE = 256
SHOWN = 200


class HeatmapFolder:
    """One PNG per image, named for the image and a hash of its full path."""

    def __init__(self, folder: Path, detector: Detector) -> None:
        self.scale, self.levels = detector.require_heatmaps(), detector.extractor.levels
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder

    def add(self, verdict: Verdict) -> None:
        assert verdict.heatmap is not None
        source = verdict.source
        picture = pictures.shrunk(
            images.picture(source, self.levels, _HEATMAP_SIZE // 2), _HEATMAP_SIZE
        )
        stem = re.sub(r"[^\w-]+", "_", Path(source.name).stem).lstrip("-")[:50]
        name = f"{stem}-{files.fingerprint(os.path.abspath(source.name))[:10]}.heatmap.png"
        with files.atomic(self.folder / name, durable=False) as scratch:
            pictures.overlay(picture, verdict.heatmap, self.scale).save(
                scratch, "PNG", compress_level=1
            )

    def holds(self, source: Source) -> bool:
        """Its own files are not to be scored, if it lies inside a folder that is."""
        return source.name.endswith(".heatmap.png") and self.folder.samefile(
            Path(source.name).parent
        )


class Gallery:
    """Keeps only the worst images, so that its memory and its page have a bound."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self.worst: list[tuple[float, int, Verdict]] = []
        self.errors: list[UnreadableImage] = []
        self._order = itertools.count(0, -1)

    def add(self, outcome: Verdict | UnreadableImage) -> None:
        if isinstance(outcome, UnreadableImage):
            self.errors += [UnreadableImage(outcome.name, outcome.reason)][
                : SHOWN - len(self.errors)
            ]
        else:
            push = heapq.heappush if len(self.worst) < SHOWN else heapq.heappushpop
            push(self.worst, (outcome.score, next(self._order), outcome))

    def _views(self, verdict: Verdict) -> list[str]:
        try:
            picture = images.picture(verdict.source, self.detector.extractor.levels, _CARD_SIZE)
        except UnreadableImage:  # moved away since it was scored
            picture = Image.new("L", (1, 1), "grey")
        views = [pictures.shrunk(picture, _CARD_SIZE)]
        if verdict.heatmap is not None and self.detector.heat_range:
            views.append(pictures.overlay(views[0], verdict.heatmap, self.detector.heat_range))
        return [pictures.thumbnail(view, _CARD_SIZE) for view in views]

    def render(self, counts: Mapping[str, int]) -> str:
        cards = [
            (verdict, self._views(verdict)) for *_, verdict in sorted(self.worst, reverse=True)
        ]
        return pages.render(
            "gallery.html", detector=self.detector, cards=cards, errors=self.errors, counts=counts
        )
