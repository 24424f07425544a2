"""Heat maps and the page that `oneclass score` writes."""

import heapq
import itertools
import os
import re
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import torch
from PIL import Image

from oneclass.detector import Detector, Verdict
from oneclass.errors import UnreadableImage
from oneclass.images import decoding
from oneclass.images.sources import Source
from oneclass.reporting import pages, pictures
from oneclass.runtime import files

_HEATMAP_SIZE = 2048  # the longer side at most
_CARD_SIZE = 256
SHOWN = 200


class HeatmapFolder:
    """One PNG per image, named for the image and a hash of its full path."""

    def __init__(self, folder: Path, detector: Detector) -> None:
        self.scale, self.levels = detector.require_heatmaps(), detector.extractor.levels
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._threads = folder, torch.get_num_threads()
        self._pool = ThreadPoolExecutor(self._threads)
        self._unfinished: deque[Future[None]] = deque()

    def add(self, verdict: Verdict) -> None:
        """By another thread: for a large photograph it is more work than the scoring was."""
        self._unfinished.append(self._pool.submit(self._write, verdict))
        if len(self._unfinished) > 2 * self._threads:
            self._unfinished.popleft().result()

    def close(self) -> None:
        with self._pool:
            for writing in self._unfinished:
                writing.result()

    def _write(self, verdict: Verdict) -> None:
        assert verdict.heatmap is not None
        source = verdict.source
        picture = pictures.shrunk(
            decoding.picture(source, self.levels, _HEATMAP_SIZE // 2), _HEATMAP_SIZE
        )
        stem = re.sub(r"[^\w-]+", "_", Path(source.name).stem).lstrip("-")[:50]
        name = f"{stem}-{files.fingerprint(os.path.abspath(source.name))[:10]}.heatmap.png"
        overlay = np.asarray(pictures.overlay(picture, verdict.heatmap, self.scale))
        # Twice as fast as Pillow, which tries several filters on every row.
        encoded = imagecodecs.png_encode(overlay, level=1, filter=imagecodecs.PNG.FILTER.UP)
        with files.atomic(self.folder / name, durable=False) as scratch:
            scratch.write_bytes(encoded)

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
            picture = decoding.picture(verdict.source, self.detector.extractor.levels, _CARD_SIZE)
        except UnreadableImage:  # moved away since it was scored
            picture = Image.new("L", (1, 1), "grey")
        views = [pictures.shrunk(picture, _CARD_SIZE)]
        if verdict.heatmap is not None and self.detector.heat_range:
            views.append(pictures.overlay(views[0], verdict.heatmap, self.detector.heat_range))
        return [pictures.thumbnail(view, _CARD_SIZE) for view in views]

    def render(self, counts: Mapping[str, int]) -> str:
        verdicts = [verdict for *_, verdict in sorted(self.worst, reverse=True)]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            cards = list(zip(verdicts, pool.map(self._views, verdicts), strict=True))
        return pages.render(
            "gallery.html", detector=self.detector, cards=cards, errors=self.errors, counts=counts
        )
