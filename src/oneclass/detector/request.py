"""Check the arguments of `Detector.fit`, and build what fitting needs from them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oneclass import config
from oneclass.detector import fitting, footage, shapes
from oneclass.detector.calibration import check_rate
from oneclass.detector.fitting import Calibrated, Examples
from oneclass.errors import OneClassError
from oneclass.features.cache import FeatureCache
from oneclass.images import decoding
from oneclass.images.masks import read_mask
from oneclass.images.sources import Source, VideoFrame, as_sources
from oneclass.methods.base import Method
from oneclass.methods.context import TrainerSettings, Training
from oneclass.runtime import hardware, progress

_MASK_LEEWAY = 1.05  # of the aspect ratio: a stretched mask would hide other things than meant


def compose(
    method: str,
    backbone: str | None,
    rate: float | None,
    detail: str | None,
    settings: Mapping[str, Any],
) -> config.Config:
    """Compose the config. `settings` has the last word on `detail`."""
    settings = dict(settings)
    if rate is not None:
        check_rate(rate)
        settings["false_alarm_rate"] = float(rate)
    if "detail" in config.compose(method, backbone, {})["method"]:
        settings = ({"method.detail": detail} if detail else {}) | settings
    elif detail not in (None, "normal"):
        raise OneClassError(
            f"The detail {detail!r} is for the method auto. For {method}, set an image size, "
            "such as backbone.image_size=448."
        )
    return config.compose(method, backbone, settings)


def examples(
    images: Any, labels: Iterable[Any] | None, accept: Any, defects: Any, region: Any
) -> Examples:
    """Gather the images of each kind, and read the region's mask."""
    good = list(as_sources(images))
    if not good:
        raise OneClassError("There are no images to fit on.")
    classes = footage.chosen(_by_class(good, labels))
    good = [source for own in classes.values() for source in own]
    outline = decoding.survey(good[:: -(-len(good) // 15)])
    grey = outline.channels == 1
    accepted, bad = _further(accept, "accept", grey), _further(defects, "defects", grey)
    classes = _without(classes, bad, "defects")  # someone found these among the good ones
    # An accepted image is known again by its pixels, but of a video other frames may be chosen.
    classes = _without(classes, [x for x in accepted if isinstance(x, VideoFrame)], "accepted ones")
    mask = None if region is None else _region(region, outline.sizes)
    return Examples(classes, accepted, bad, mask)


def fit(composed: config.Config, given: Examples) -> Calibrated:
    """Build the method, backbone and cache that the config names, and fit with them."""
    options = config.Options.of(composed)
    settings = config.call(TrainerSettings, composed["trainer"], "trainer.")
    method: Method = config.build(composed["method"], "method")
    if given.defects and not method.learns_from_defects:
        raise OneClassError("This method can't learn from defects. Use auto, or leave them out.")
    if remark := method.remark(len(given.classes)):
        progress.say(remark)
    backbone = method.backbone_from(composed).placed(settings.device, options.precision)
    cache = FeatureCache(options.cache_dir, options.cache_max_gb)
    training = Training(settings, backbone, options.seed)
    with hardware.repeatable():
        fitted = fitting.fit_calibrated(method, given, training, cache, options.false_alarm_rate)
    cache.trim()
    return fitted


def _further(images: Any, name: str, grey: bool) -> list[Source]:
    if images is None:
        return []
    return footage.chosen({name: list(as_sources(images, name, grey=grey))})[name]


def _without(
    classes: dict[str, list[Source]], others: list[Source], kind: str
) -> dict[str, list[Source]]:
    """Take these images out of the good ones. A frame takes all of its video along."""

    def content(source: Source) -> str:
        return source.frame.video.digest if isinstance(source, VideoFrame) else source.digest

    if not (known := set(map(content, others))):
        return classes
    classes = {name: [i for i in own if content(i) not in known] for name, own in classes.items()}
    if not any(classes.values()):
        raise OneClassError(f"Every good image is also among the {kind}. Check the paths.")
    return classes


def _region(region: Any, sizes: list[decoding.Size]) -> np.ndarray:
    sources = list(as_sources(region, "region"))
    if len(sources) != 1:
        raise OneClassError(f"The region is one mask image, and got {len(sources)}.")
    mask, name = np.ascontiguousarray(read_mask(sources[0])), sources[0].name
    if not mask.any():
        raise OneClassError(f"{name} is black all over. Paint white what is to be inspected.")
    size = mask.shape[::-1]
    if sizes and not shapes.alike(size, usual := decoding.typical(sizes), _MASK_LEEWAY):
        raise OneClassError(f"{name}: {shapes.mismatch(size, usual)}. Paint it on one of those.")
    return mask


def _by_class(sources: list[Source], labels: Iterable[Any] | None) -> dict[str, list[Source]]:
    names = [""] * len(sources) if labels is None else list(map(_class_name, labels))
    if len(names) != len(sources):  # then a video has one label for all its frames
        items = np.cumsum([not (isinstance(s, VideoFrame) and s.frame.index) for s in sources])
        if len(names) != items[-1]:
            raise OneClassError(f"{len(names)} labels for {items[-1]} images. Give one for each.")
        names = [names[item - 1] for item in items]
    classes: dict[str, list[Source]] = {}
    for name, source in zip(names, sources, strict=True):
        classes.setdefault(name, []).append(source)
    return classes


def _class_name(label: Any) -> str:
    """Name a class by its label. A path gives its last part, since a detector stores no paths."""
    return Path(label).name if isinstance(label, os.PathLike) else str(np.asarray(label))
