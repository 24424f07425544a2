"""The heat maps and masks that `oneclass score` writes, one PNG per image."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np

from oneclass.detector import Detector, Verdict
from oneclass.detector.verdict import Outcome
from oneclass.errors import OneClassError, explain
from oneclass.images import decoding
from oneclass.reporting import pictures
from oneclass.runtime import files, lanes

_HEATMAP_PIXELS = 2048**2  # at most


@dataclass
class Written:
    """The files of one image by kind, and why any is missing."""

    paths: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


class ImageFiles:
    """Names each file for its image and a hash of that image's full path.

    `files.is_litter` knows these names, so that no later run takes them for input.
    """

    def __init__(self, detector: Detector, heatmaps: Path | None, masks: Path | None) -> None:
        overlay = partial(heatmap, detector=detector)
        self.kinds: dict[str, tuple[Path, Callable[[Verdict], np.ndarray]]] = {}
        for kind, folder, draw in (("heatmap", heatmaps, overlay), ("mask", masks, _mask)):
            if folder:
                detector.require_heatmaps()
                folder.mkdir(parents=True, exist_ok=True)
                self.kinds[kind] = folder, draw

    def write(self, outcomes: Iterable[Outcome]) -> Iterator[tuple[Outcome, Written]]:
        """Pass on each outcome, in order, once its files are written.

        Threads do it: for a large photograph it is more work than the scoring was.
        """
        if not self.kinds:
            return ((outcome, Written()) for outcome in outcomes)
        return lanes.in_order(self._write, outcomes, lanes.count())

    def _write(self, outcome: Outcome) -> tuple[Outcome, Written]:
        written = Written()
        if not isinstance(outcome, Verdict):
            return outcome, written
        name = outcome.source.name
        stem = re.sub(r"[^\w-]+", "_", Path(name).stem).lstrip("-")[:50]
        stem += f"-{position['frame']:06}" if (position := outcome.source.position) else ""
        stem += f"-{files.fingerprint(os.path.abspath(name))[:10]}"
        for kind, (folder, draw) in self.kinds.items():
            path = folder / f"{stem}.{kind}.png"
            try:
                _write_png(path, draw(outcome))
                written.paths[kind] = str(path)
            except (OneClassError, OSError) as error:
                written.failures.append(f"No {kind} for {name}. {explain(error) or error}")
        return outcome, written


def heatmap(verdict: Verdict, detector: Detector) -> np.ndarray:
    """Read the image again, and draw its heat map and regions on it."""
    size = pictures.within(verdict.size, _HEATMAP_PIXELS)
    picture = decoding.picture(verdict.source, detector.extractor.levels, min(size))
    return np.asarray(pictures.overlay(picture.resize(size), verdict, detector.calibration))


def _mask(verdict: Verdict) -> np.ndarray:
    mask = verdict.mask().view(np.uint8)
    mask *= 255  # in place, since it may be 100 megapixels
    return mask


def png(pixels: np.ndarray) -> bytes:
    """Encode a PNG twice as fast as Pillow, which tries several filters on every row."""
    return bytes(imagecodecs.png_encode(pixels, level=1, filter=imagecodecs.PNG.FILTER.UP))


def _write_png(path: Path, pixels: np.ndarray) -> None:
    with files.atomic(path, durable=False) as scratch:
        scratch.write_bytes(png(pixels))
