"""Judge uploaded images off the event loop, one at a time, from a queue of bounded length."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oneclass.detector import Detector, Verdict
from oneclass.errors import UnreadableImage
from oneclass.images import formats
from oneclass.images.decoding import Decoded
from oneclass.images.sources import EncodedImage, Source
from oneclass.reporting import image_files, pictures
from oneclass.serving.limits import Allowance

# A small file can unpack to gigabytes, and the images behind it would wait for that.
_MOST_PIXELS = 32_000_000  # or twice a training image's, if that is more
_DECODERS = 4


class Judged(NamedTuple):
    verdict: Verdict  # without the file
    pixels: np.ndarray  # as the model saw them
    heatmap: str | None  # what `score --heatmaps` would write, as a data URI


class Scorer:
    """Decodes in threads of their own, so that a damaged image is refused without queueing."""

    def __init__(self, detector: Detector, queue: int) -> None:
        self.detector = detector
        self.queue = Allowance(queue, "the queue is full; send frames less often, or try again")
        usual = math.prod(detector.provenance.image_size or [0])
        self._max_pixels = min(max(_MOST_PIXELS, 2 * usual), formats.MAX_PIXELS)
        self._decoders, self._model = ThreadPoolExecutor(_DECODERS), ThreadPoolExecutor(1)
        self._model.submit(self._warm_up).result()

    def _warm_up(self) -> None:
        """Judge some noise, so that the first real frame pays for no import and no set-up."""
        spec = self.detector.extractor.backbone.spec
        height, width = spec.input_size
        noise = np.random.default_rng(0).integers(0, 256, (height, width, spec.channels or 3))
        width, height = self.detector.provenance.image_size or (width, height)
        self.detector.inspect_decoded(Source(""), Decoded(noise.astype(np.uint8), (width, height)))
        self.detector.drift.reset()

    async def judge(self, name: str, content: bytes, draw: bool) -> Judged | UnreadableImage:
        """Judge an image file, and `draw` its heat map if asked. A full queue refuses it."""
        source = EncodedImage(name, content, self._max_pixels)
        run = asyncio.get_running_loop().run_in_executor
        with self.queue.share() as take:
            take(1)
            decoded = await run(self._decoders, self._decode, source)
            if isinstance(decoded, UnreadableImage):
                return decoded
            outcome = await run(self._model, self.detector.inspect_decoded, source, decoded)
            if isinstance(outcome, UnreadableImage):
                return outcome
            heatmap = await run(self._decoders, self._heatmap, outcome) if draw else None
        return Judged(replace(outcome, source=Source(name)), decoded.pixels, heatmap)

    def _decode(self, source: Source) -> Decoded | UnreadableImage:
        decoded = self.detector.extractor.pixels(source)
        if isinstance(decoded, UnreadableImage):
            return decoded
        return self.detector.shape_error(source, decoded.size) or decoded

    def _heatmap(self, verdict: Verdict) -> str:
        png = image_files.png(image_files.heatmap(verdict, self.detector))
        return pictures.as_data_uri(png, "PNG")
