"""Backbone, model and threshold in one. Scoring imports neither Lightning nor scikit-learn."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image

from oneclass import models
from oneclass.backbones import Backbone, Spec, weights
from oneclass.detector import file as detector_file
from oneclass.detector.calibration import Calibration, check_rate
from oneclass.errors import OneClassError, UnreadableImage, first_line
from oneclass.features import Extractor
from oneclass.images import decoding
from oneclass.images.levels import Levels
from oneclass.images.sources import Source, as_sources
from oneclass.runtime import hardware, progress

if TYPE_CHECKING:
    from oneclass.detector.fitting import Fitted

_SCORING = threading.Lock()


@dataclass(frozen=True)
class Verdict:
    source: Source
    score: float
    p_value: float
    anomalous: bool
    heatmap: np.ndarray | None  # one value per patch


@dataclass(repr=False, eq=False)
class Detector:
    """Learns from normal images which new ones don't belong. A larger score is more anomalous.

    Wherever it takes `images`, they may be a path, a folder, a PIL image, an array or a tensor, or
    any iterable of those.
    """

    method: str
    extractor: Extractor
    model: models.Model
    calibration: Calibration
    heat_range: tuple[float, float] | None = None  # the one colour scale of its heat maps
    # What `fit` found. Names of training images are not saved with the detector.
    least_typical: Sequence[tuple[str, float]] = ()
    skipped: Sequence[UnreadableImage] = ()

    @classmethod
    def fit(
        cls,
        images: Any,
        labels: Iterable[Any] | None = None,
        *,
        method: str = "auto",
        backbone: str | None = None,
        false_alarm_rate: float | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> "Detector":
        """Fit on normal images. `labels` gives each one's class, if there are several.

        `settings` overrides `conf/`, as in `{"seed": 1, "backbone.weights": "vit.safetensors"}`.
        """
        from oneclass import config

        settings = dict(settings or {})
        if false_alarm_rate is not None:
            check_rate(false_alarm_rate)
            settings["false_alarm_rate"] = float(false_alarm_rate)
        composed = config.compose(method, backbone, settings)
        classes = _by_class(list(as_sources(images)), labels)
        from oneclass.detector import fitting

        detector = cls.of(fitting.fit_calibrated(composed, classes), method)
        for error in detector.skipped:
            progress.say(f"Skipped {error}")
        if shortfall := detector.calibration.shortfall():
            progress.say(shortfall)
        return detector

    @classmethod
    def of(cls, fitted: "Fitted", method: str) -> "Detector":
        assert fitted.calibration
        found = fitted.heat_range, fitted.ranking, fitted.unreadable
        return cls(method, fitted.extractor, fitted.model, fitted.calibration, *found)

    @property
    def threshold(self) -> float:
        """An image is anomalous if it scores above this."""
        return self.calibration.threshold

    @property
    def false_alarm_rate(self) -> float:
        """The share of normal images that are expected to score above the threshold."""
        return self.calibration.false_alarm_rate

    def inspect(self, images: Any) -> Iterator[Verdict | UnreadableImage]:
        """Each image's verdict or its error, in order, as they come, in constant memory."""
        for source, row in self.extractor.rows(as_sources(images), self._details):
            if isinstance(row, UnreadableImage):
                yield row
            elif not np.isfinite(score := row["score"]):  # NaN would pass any threshold
                yield UnreadableImage(source.name, "its score is not a number; fit again")
            else:
                p_value, anomalous = self.calibration.p_values(score), score > self.threshold
                heatmap = row.get("heatmap")
                yield Verdict(source, float(score), float(p_value), bool(anomalous), heatmap)

    def _details(self, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
        # One batch at a time: the backbone's hooks and PyTorch's switches are shared by threads.
        with _SCORING:
            features = self.extractor.backbone(pixels, self.model.reads)
            return self.model.details(*(features[name] for name in self.model.reads))

    def _verdicts(self, images: Any) -> Iterator[Verdict]:
        for outcome in self.inspect(images):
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
        sources = list(as_sources(image))
        if len(sources) != 1:
            raise OneClassError(f"heatmap takes one image, and got {len(sources)}.")
        (verdict,) = self._verdicts(sources)
        assert verdict.heatmap is not None
        size = decoding.picture(sources[0], self.extractor.levels, at_least=2**16).size
        return np.array(Image.fromarray(verdict.heatmap).resize(size, Image.Resampling.BILINEAR))

    def preprocess(self, images: Any) -> np.ndarray:
        """The input of the exported model: float32 (images, channels, size, size) in [0, 1]."""
        inputs = []
        for _, row in self.extractor.rows(as_sources(images), lambda pixels: {"image": pixels}):
            if isinstance(row, UnreadableImage):
                raise row
            inputs.append(row["image"])
        return np.stack(inputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        backbone = self.extractor.backbone
        description = {
            "method": self.method,
            "backbone": asdict(backbone.spec),
            "low_precision": backbone.low_precision,
            "levels": asdict(self.extractor.levels),
            "model": models.describe(self.model),
            "false_alarm_rate": self.calibration.asked_rate,
            "threshold": self.threshold,  # for other readers: it follows from the rate and scores
            "heat_range": self.heat_range,
        }
        parts = {
            "backbone": backbone.state_dict(),
            "model": self.model.state_dict(),
            "calibration": {"scores": torch.tensor(self.calibration.scores)},
        }
        if "embedding" not in self.model.reads:  # OC-CNN has a trained tail of its own
            parts["backbone"] = {
                k: v for k, v in parts["backbone"].items() if not k.startswith("tail.")
            }
        detector_file.write(Path(path).expanduser(), description, parts)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        accelerator: hardware.Accelerator = "auto",
        precision: hardware.Precision = "auto",
    ) -> "Detector":
        """Needs no network and no cache, and runs no code from the file."""
        path = Path(path).expanduser()
        description, parts = detector_file.read(path)
        device = hardware.pick_device(accelerator)
        try:
            if precision == "auto" and not description["low_precision"]:
                precision = "float32"  # as its threshold was
            backbone = _restore_backbone(Spec(**description["backbone"]), parts["backbone"])
            levels = Levels(
                **{kind: span and tuple(span) for kind, span in description["levels"].items()}
            )
            model = models.rebuild(description["model"], parts["model"])
            scores, heat = parts["calibration"]["scores"].numpy(), description["heat_range"]
            return cls(
                description["method"],
                Extractor(backbone.placed(device, precision), levels),
                model.to(device),
                Calibration(scores, description["false_alarm_rate"]),
                heat and tuple(heat),
            )
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise detector_file.damaged(path, first_line(error)) from error

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model that takes what `preprocess` gives."""
        from oneclass.detector.onnx import export

        export(self, Path(path).expanduser())

    def __repr__(self) -> str:
        return f"<{self.method} on {self.extractor.backbone.spec.name}. {self.calibration}>"


def _restore_backbone(spec: Spec, state: dict[str, torch.Tensor]) -> Backbone:
    if spec.name == "pixels":
        return Backbone(spec)
    with torch.random.fork_rng([]):  # building a network draws random weights
        backbone = Backbone(
            spec, weights.architecture(spec.name, spec.image_size, spec.patch_layers)
        )
    if not any(name.startswith("tail.") for name in state):
        backbone.tail = models.tail.Tail([])
    backbone.load_state_dict(state, assign=True)
    return backbone.channels_last()


def _by_class(sources: list[Source], labels: Iterable[Any] | None) -> dict[str, list[Source]]:
    if not sources:
        raise OneClassError("There are no images to fit on.")
    names = [""] * len(sources) if labels is None else [str(np.asarray(x)) for x in labels]
    if len(names) != len(sources):
        raise OneClassError(f"{len(names)} labels for {len(sources)} images. Give one for each.")
    classes: dict[str, list[Source]] = {}
    for name, source in zip(names, sources, strict=True):
        classes.setdefault(name, []).append(source)
    return classes
