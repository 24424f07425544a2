"""Backbone, model and threshold in one. Scoring imports neither Lightning nor scikit-learn."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from oneclass.detector import drift, evaluation, onnx, regions, shapes
from oneclass.detector import file as detector_file
from oneclass.detector.calibration import check_recall
from oneclass.detector.pipeline import Pipeline
from oneclass.detector.strays import SetAside
from oneclass.detector.verdict import Outcome, Verdict
from oneclass.errors import OneClassError, UnreadableImage
from oneclass.features.extraction import Row
from oneclass.images.decoding import Decoded
from oneclass.images.sources import Source, as_bursts, as_sources
from oneclass.models.inspector import REASONS
from oneclass.runtime import hardware, progress

if TYPE_CHECKING:
    from oneclass.detector.fitting import Calibrated


@dataclass(repr=False, eq=False)
class Detector(detector_file.Contents):
    """Learns from normal images which new ones don't belong. A larger score is more anomalous.

    Wherever it takes `images`, they may be a file, a video, a folder, a PIL image, an array or a
    tensor, or any iterable of those.
    """

    # What `fit` found. Names of training images are not saved with the detector.
    least_typical: Sequence[tuple[str, float]] = ()
    skipped: Sequence[UnreadableImage] = ()
    set_aside: Sequence[SetAside] = ()

    @classmethod
    def fit(
        cls,
        images: Any,
        labels: Iterable[Any] | None = None,
        *,
        method: str = "auto",
        backbone: str | None = None,
        false_alarm_rate: float | None = None,
        detail: str | None = None,
        region: Any = None,
        accept: Any = None,
        defects: Any = None,
        settings: Mapping[str, Any] | None = None,
        note: str = "",
    ) -> "Detector":
        """Fit on normal images. `labels` gives each one's class, if there are several.

        `detail` is "fast", "normal" or "fine". Only where the image `region` is not black counts.
        Images to `accept` are good although unusual, and `defects` are known to be bad.
        `settings` overrides `conf/`, as in `{"seed": 1, "backbone.weights": "vit.safetensors"}`.
        `note` is any text to keep with the detector.
        """
        from oneclass.detector import request

        composed = request.compose(method, backbone, false_alarm_rate, detail, settings or {})
        examples = request.examples(images, labels, accept, defects, region)
        fitted = request.fit(composed, examples)
        detector = cls.of(fitted, method).with_note(note)
        for error in detector.skipped:
            progress.say(f"Skipped {error}")
        for remark in filter(None, [*fitted.remarks, detector.calibration.shortfall()]):
            progress.say(remark)
        return detector

    @classmethod
    def of(cls, fitted: "Calibrated", method: str) -> "Detector":
        stored = fitted.extractor, fitted.model, fitted.calibration, fitted.provenance
        found = fitted.ranking, fitted.unreadable, fitted.set_aside
        return cls(method, *stored, fitted.drift_reference, *found)

    @property
    def threshold(self) -> float:
        """An image is anomalous if it scores above this."""
        return self.calibration.threshold

    @property
    def false_alarm_rate(self) -> float:
        """The share of normal images that are expected to score above the threshold."""
        return self.calibration.false_alarm_rate

    @property
    def heat_range(self) -> tuple[float, float] | None:
        """One colour scale for all its heat maps. None if it makes none."""
        return self.calibration.heat_range

    @cached_property
    def drift(self) -> drift.Monitor:
        """Watches the frames of `inspect`, `score` and `predict`, from one call to the next."""
        return drift.Monitor(self.drift_reference, self.calibration.scores)

    def _unwatched(self) -> "Detector":
        """Return this detector without its drift check, for images that are not from the line."""
        return replace(self, drift_reference=None)

    def inspect(self, images: Any) -> Iterator[Outcome]:
        """Yield each image's verdict or its error, in order and in constant memory.

        A generator's frame gets its verdict before the next is taken. Folders go in batches.
        """
        bursts = as_bursts(images, grey=self.provenance.grey)
        return self._outcomes(bursts, locate=True)

    def inspect_decoded(self, source: Source, decoded: Decoded) -> Outcome:
        """Judge what `extractor.pixels` made of one image, so that another thread can decode."""
        (row,) = self.extractor.compute([decoded], self._pipeline())
        return self._outcome(source, row, locate=True)

    def shape_error(self, source: Source, size: Sequence[int]) -> UnreadableImage | None:
        """Return the error for an image whose shape is unlike that of all the training images."""
        usual = self.provenance.image_size if self.provenance.one_shape else None
        if not usual or shapes.alike(size, usual):
            return None
        reason = f"{shapes.mismatch(size, usual)}; check the camera, or fit on both shapes"
        return UnreadableImage(source.name, reason)

    def _pipeline(self) -> Pipeline:
        return Pipeline(self.extractor.backbone, self.model, self.extractor.region)

    def _outcomes(self, bursts: Iterable[Iterable[Source]], locate: bool) -> Iterator[Outcome]:
        pipeline = self._pipeline()
        for burst in bursts:
            for source, row in self.extractor.rows(burst, pipeline):
                outcome = self._outcome(source, row, locate)
                if isinstance(outcome, UnreadableImage):
                    outcome.position = source.position
                yield outcome

    def _outcome(self, source: Source, row: Row | UnreadableImage, locate: bool) -> Outcome:
        if isinstance(row, UnreadableImage):
            return row
        if error := self.shape_error(source, row["size"].tolist()):
            return error
        if not np.isfinite(row["score"]):  # NaN would pass any threshold
            return UnreadableImage(source.name, "its score is not a number; fit again")
        verdict = self._verdict(source, row)
        return self._located(verdict) if locate else verdict

    def _verdict(self, source: Source, row: Row) -> Verdict:
        score, classes = float(row["score"]), self.provenance.classes
        (width, height), anomalous = row["size"].tolist(), score > self.threshold
        if notice := self.drift.observe(row["appearance"], int(row["product"]), score):
            progress.say(notice.message)
        return Verdict(
            source,
            score,
            p_value=float(self.calibration.p_values(row["score"])),
            anomalous=anomalous,
            heatmap=row.get("heatmap"),
            size=(width, height),
            label=classes[int(row["label"])] if classes and "label" in row else None,
            reason=REASONS[row["reason"]] if anomalous and row.get("reason", -1) >= 0 else None,
            drift=self.drift.current,
        )

    def _located(self, verdict: Verdict) -> Verdict:
        """Give an anomalous verdict its regions."""
        if not verdict.anomalous or verdict.heatmap is None:
            return verdict
        pixel_threshold = self.calibration.pixel_threshold
        assert pixel_threshold is not None
        found, mask = regions.find(verdict.heatmap, pixel_threshold, verdict.size)
        return replace(verdict, regions=found, coarse_mask=mask)

    def _sources(self, images: Any, name: str = "image") -> Iterator[Source]:
        return as_sources(images, name, grey=self.provenance.grey)

    def _verdicts(self, images: Any) -> Iterator[Verdict]:
        for outcome in self._outcomes([self._sources(images)], locate=False):
            if isinstance(outcome, UnreadableImage):
                raise outcome
            yield outcome

    def score(self, images: Any) -> np.ndarray:
        """One score per image. An unreadable image raises; `inspect` carries on instead."""
        return np.fromiter((verdict.score for verdict in self._verdicts(images)), np.float32)

    def predict(self, images: Any) -> np.ndarray:
        """True for each anomalous image."""
        return np.fromiter((verdict.anomalous for verdict in self._verdicts(images)), bool)

    def require_heatmaps(self) -> tuple[float, float]:
        if self.heat_range is None:
            raise OneClassError(f"{self.method} makes no heat maps. Fit with auto or patch_knn.")
        return self.heat_range

    def heatmap(self, image: Any) -> np.ndarray:
        """How unusual each pixel of the whole, upright image is, as (height, width)."""
        self.require_heatmaps()
        sources = list(self._sources(image))
        if len(sources) != 1:
            raise OneClassError(f"heatmap takes one image, and got {len(sources)}.")
        (verdict,) = self._unwatched()._verdicts(sources)
        assert verdict.heatmap is not None
        heatmap = Image.fromarray(verdict.heatmap)
        return np.array(heatmap.resize(verdict.size, Image.Resampling.BILINEAR))

    def evaluate(self, good: Any, bad: Any) -> evaluation.Evaluation:
        """Count the false alarms among `good` images and the catches among `bad` ones."""
        kinds = list(self._sources(good, "good")), list(self._sources(bad, "bad"))
        inspect = self._unwatched().inspect
        return evaluation.evaluate(inspect, self.calibration, self.provenance.hashes, *kinds)

    def with_threshold(
        self,
        *,
        false_alarm_rate: float | None = None,
        recall: float | None = None,
        bad: Any = None,
        value: float | None = None,
    ) -> "Detector":
        """Return this detector with another threshold, and no refit.

        Give a `false_alarm_rate`, a `recall` on `bad` images, or a plain `value`.
        """
        given = [x is not None for x in (false_alarm_rate, recall, value)]
        if sum(given) != 1 or (recall is None) != (bad is None):
            raise OneClassError(
                "Give one of: a false-alarm rate, a recall with bad images, a value."
            )
        if false_alarm_rate is not None:
            calibration = self.calibration.at_rate(false_alarm_rate)
        elif value is not None:
            calibration = self.calibration.at_value(value)
        else:
            assert recall is not None
            if not (sources := list(self._sources(bad, "bad"))):
                raise OneClassError("There are no bad images. Give some.")
            # The same image twice is no more evidence than once.
            sources = list({source.digest: source for source in sources}.values())
            check_recall(recall, len(sources))
            calibration = self.calibration.at_recall(recall, self._unwatched().score(sources))
        if shortfall := calibration.shortfall():
            progress.say(shortfall)
        return replace(self, calibration=calibration)

    def with_note(self, note: str) -> "Detector":
        """Return this detector with another note."""
        return replace(self, provenance=replace(self.provenance, note=str(note)))

    def info(self) -> dict[str, Any]:
        """Say when, how and on what it was fitted, as JSON can hold it. None is unknown."""
        facts = asdict(replace(self.provenance, hashes=None))
        del facts["hashes"]
        return {
            "method": self.method,
            "backbone": self.extractor.backbone.spec.name,
            **facts,
            "calibration_images": len(self.calibration.scores),
            "threshold": self.threshold,
            "false_alarm_rate": self.false_alarm_rate,
            "pixel_threshold": self.calibration.pixel_threshold,
            "drift_check": f"off: {self.drift.off}" if self.drift.off else "on",
        }

    def preprocess(self, images: Any) -> np.ndarray:
        """Decode images into one RGB batch for the exported model: (images, height, width, 3)."""
        return onnx.batch(self, self._sources(images))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the detector as one safetensors file."""
        detector_file.save(Path(path).expanduser(), self)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        accelerator: hardware.Accelerator = "auto",
        precision: hardware.Precision = "auto",
    ) -> "Detector":
        """Read a saved detector. It needs no network or cache, and runs no code from the file."""
        device = hardware.pick_device(accelerator)
        return cls(**vars(detector_file.load(Path(path).expanduser(), device, precision)))

    def export(self, path: str | os.PathLike[str], *, bgr: bool = False) -> None:
        """Write an ONNX model that takes the camera's frames, as RGB or in OpenCV's `bgr` order."""
        onnx.export(self, Path(path).expanduser(), bgr)

    def __repr__(self) -> str:
        return f"<{self.method} on {self.extractor.backbone.spec.name}. {self.calibration}>"
