"""From training images to a model, with honest scores for normal images where they are needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from oneclass import config
from oneclass.detector import calibration
from oneclass.detector.calibration import Calibration
from oneclass.detector.provenance import Provenance
from oneclass.errors import OneClassError, UnreadableImage
from oneclass.features import Extractor, Features
from oneclass.features.cache import FeatureCache
from oneclass.images import decoding
from oneclass.images.sources import Source
from oneclass.methods import inference
from oneclass.methods.base import Method
from oneclass.methods.context import TrainerSettings, Training
from oneclass.models import Joined, Model
from oneclass.models.base import Details
from oneclass.runtime import hardware, progress

MIN_IMAGES = 5
_MAX_HELD_OUT = 1000
_ENOUGH_FOR_A_SIZE = 15  # images whose median size counts as typical
_ENOUGH_FOR_A_SCALE = 200  # held-out images, where no threshold needs them all


@dataclass
class Fitted:
    model: Model
    extractor: Extractor
    images: int
    unreadable: list[UnreadableImage]
    # The rest only where a threshold was asked for.
    calibration: Calibration | None = None
    provenance: Provenance | None = None
    ranking: Sequence[tuple[str, float]] = ()  # training images, the least typical first


def fit(
    method: Method,
    classes: Mapping[str, Sequence[Source]],
    training: Training,
    cache: FeatureCache,
    false_alarm_rate: float | None,
) -> Fitted:
    sources = [source for images in classes.values() for source in images]
    method.check_size(len(sources))
    extractor = Extractor.suited_to(sources, training.backbone)
    thumbnails = ["thumbnail"] if false_alarm_rate else []
    found = cache.get(extractor, sources, [*method.reads, *thumbnails])
    labels = np.repeat(np.arange(len(classes)), [len(images) for images in classes.values()])
    train = replace(found.features, arrays=found.features.arrays | {"label": labels})
    if false_alarm_rate and len(train):
        train = train.subset(calibration.distinct(train["thumbnail"]))
    # Copies stay on one side of every split, and count once.
    groups = np.arange(len(train))
    if false_alarm_rate and len(train):
        groups = calibration.copy_groups(train["thumbnail"])
    holds_out = bool(false_alarm_rate) or method.standardises
    _require(MIN_IMAGES if false_alarm_rate else 2, len(set(groups)), len(sources), found.errors)

    fitted = Fitted(Model(), extractor, len(train), found.errors)
    if not holds_out:
        fitted.model = method.fitted(train, training)
        return fitted
    split = _cross_fit if method.closed_form else _hold_out
    model, held, details = split(method, train, groups, training, false_alarm_rate)
    fitted.model = model
    once = torch.from_numpy(groups[held] == held)
    if isinstance(model, Joined) and method.standardises:
        model.standardise_on({name: values[once] for name, values in details.items()})
        details |= model.join(details)
    if false_alarm_rate:
        if not details["score"].isfinite().all():
            raise OneClassError("Some training images scored NaN. Lower method.lr.")
        scores = details["score"][once].sort().values.numpy()
        peaks = (
            details["heatmap"].flatten(1).amax(1)[once].numpy() if "heatmap" in details else None
        )
        fitted.calibration = Calibration(scores, false_alarm_rate, peaks)
        readable = [sources[row] for row in found.features.rows]
        fitted.provenance = _provenance(fitted, readable, list(classes))
        fitted.ranking = _ranking(model, train, held, details, sources)
    return fitted


def fit_calibrated(composed: config.Config, classes: Mapping[str, Sequence[Source]]) -> Fitted:
    """Fit a detector's parts from a config alone."""
    options = config.Options.of(composed)
    settings = config.call(TrainerSettings, composed["trainer"], "trainer.")
    method: Method = config.build(composed["method"], "method")
    given = sum(map(len, classes.values()))
    _require(MIN_IMAGES, given, given, [])
    method.check_size(given)
    if remark := method.remark(len(classes)):
        progress.say(remark)
    backbone = method.backbone_from(composed).placed(settings.device, options.precision)
    cache = FeatureCache(options.cache_dir, options.cache_max_gb)
    training = Training(settings, backbone, options.seed)
    with hardware.repeatable():
        fitted = fit(method, classes, training, cache, options.false_alarm_rate)
    cache.trim()
    return fitted


def _require(needed: int, distinct: int, given: int, errors: list[UnreadableImage]) -> None:
    if distinct < needed:
        example = f" Unreadable, for one: {errors[0]}." if errors else ""
        raise OneClassError(
            f"Fitting needs at least {needed} different, readable images, and found {distinct} "
            f"among {given}. Add more.{example}"
        )


def _shuffled(groups: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(np.unique(groups))


def _cross_fit(
    method: Method, train: Features, groups: np.ndarray, training: Training, rate: float | None
) -> tuple[Model, np.ndarray, Details]:
    """Each image is scored by a model that did not see it, and the last model sees them all."""
    order = _shuffled(groups, training.seed)
    rows, scored = [], []
    # A model that lacks a fifth of few images is noticeably worse, which would raise the threshold.
    folds = min(10, len(order)) if len(order) < 100 else 5
    for fold in np.array_split(order, folds):
        held = np.isin(groups, fold)
        model = method.fitted(train.subset(~held), training)
        rows.append(np.flatnonzero(held))
        scored.append(inference.evaluate(model, train.subset(rows[-1]), "Calibrating"))
        if not rate and sum(map(len, rows)) >= _ENOUGH_FOR_A_SCALE:
            break
    return method.fitted(train, training), np.concatenate(rows), inference.concatenate(scored)


def _hold_out(
    method: Method, train: Features, groups: np.ndarray, training: Training, rate: float | None
) -> tuple[Model, np.ndarray, Details]:
    """A fifth of the images, or as many as the rate needs, but never more than half."""
    order = _shuffled(groups, training.seed)
    needed = calibration.images_needed(rate) if rate else 2
    count = min(max(min(len(order) // 5, _MAX_HELD_OUT), needed), len(order) // 2)
    held = np.isin(groups, order[:count])
    model = method.fitted(train.subset(~held), training)
    return model, np.flatnonzero(held), inference.evaluate(model, train.subset(held), "Calibrating")


def _provenance(fitted: Fitted, readable: Sequence[Source], classes: list[str]) -> Provenance:
    sample = readable[:: len(readable) // _ENOUGH_FOR_A_SIZE + 1]
    sizes = sorted(decoding.survey(sample).sizes, key=lambda size: size[0] * size[1])
    return Provenance.now(
        readable,
        precision="bfloat16" if fitted.extractor.backbone.low_precision else "float32",
        images=fitted.images,
        image_size=list(sizes[len(sizes) // 2]),
        detail="normal",
        classes=classes if any(classes) else [],
    )


def _ranking(
    model: Model, train: Features, held: np.ndarray, held_out: Details, sources: Sequence[Source]
) -> list[tuple[str, float]]:
    scores = np.empty(len(train))
    scores[held] = held_out["score"].numpy()
    if len(rest := np.setdiff1d(np.arange(len(train)), held)):
        scores[rest] = inference.evaluate(model, train.subset(rest), "Checking")["score"].numpy()
    return [(sources[train.rows[i]].name, float(scores[i])) for i in np.argsort(-scores)]
