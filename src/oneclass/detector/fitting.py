"""Fit a model on good images: alone for an experiment, or with a threshold for a detector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from oneclass.detector import calibration, drift, shapes, splits, standardising, strays
from oneclass.detector.calibration import Calibration
from oneclass.detector.pipeline import product_of
from oneclass.detector.provenance import Provenance
from oneclass.detector.strays import SetAside
from oneclass.detector.training_set import TrainingSet
from oneclass.errors import OneClassError, UnreadableImage
from oneclass.features import Extractor
from oneclass.features.cache import FeatureCache
from oneclass.images import decoding, frames
from oneclass.images.sources import Source
from oneclass.methods import inference, products
from oneclass.methods.base import Method
from oneclass.methods.context import Training
from oneclass.models import Joined, Model
from oneclass.models.base import Details
from oneclass.models.inspector import Inspector
from oneclass.models.products import PerProduct

Classes = Mapping[str, Sequence[Source]]

_ENOUGH_FOR_A_SCALE = 200  # held-out images, where no threshold needs them all
_MOST_ROUNDS = 3  # of fitting, each without the strays that the last one found


@dataclass(frozen=True)
class Examples:
    """All that a user gives a detector to learn from."""

    classes: Classes
    accepted: Sequence[Source] = ()
    defects: Sequence[Source] = ()
    region: np.ndarray | None = None

    @property
    def good(self) -> list[Source]:
        return [source for images in self.classes.values() for source in images]


@dataclass
class Fitted:
    """A model, and how its features are made."""

    model: Model
    extractor: Extractor
    images: int
    unreadable: list[UnreadableImage]


@dataclass
class Calibrated(Fitted):
    """A model with a threshold, and what fitting found among the training images."""

    calibration: Calibration
    provenance: Provenance
    drift_reference: drift.Reference
    ranking: Sequence[tuple[str, float]]  # of the good images in the model, the least typical first
    set_aside: Sequence[SetAside]
    remarks: Sequence[str]  # for the user


@dataclass
class _Scored:
    """A model, and how it scores the images that it was fitted on."""

    model: Model
    train: TrainingSet
    held_out: Details  # of one image in each group of copies
    scores: np.ndarray  # of every image, on the threshold's scale
    for_strays: np.ndarray  # the same, each on a scale that the image had no part in


def fit_model(method: Method, classes: Classes, training: Training, cache: FeatureCache) -> Fitted:
    """Fit on all the images as they are, as a method's paper would."""
    extractor = _extractor(method, Examples(classes), training)
    train = TrainingSet.read(classes, extractor, cache, method.reads)
    _require(1, train)
    model: Model
    images, unreadable = len(train.features), train.unreadable
    if method.learns_from_defects:
        method = method.shown(train.drawn_on(extractor, cache))
    if method.standardises:
        if images < products.FEWEST:  # too few to hold some out for a scale
            train = train.with_nudged_copies(extractor, cache, method.reads)
        train = train.with_products() if "embedding" in method.reads else train
        held = splits.hold_out(method, train.features, training, 2, _ENOUGH_FOR_A_SCALE)
        model = held.model
        assert isinstance(model, Joined | PerProduct)
        model.standardise_on(held.measured)
    else:
        model = method.fitted(train.features, training)
    return Fitted(model, extractor, images, unreadable)


def fit_calibrated(
    method: Method, examples: Examples, training: Training, cache: FeatureCache, rate: float
) -> Calibrated:
    """Fit a model and its threshold, without the images that don't belong among the good ones."""
    extractor = _extractor(method, examples, training)
    outputs = {*method.reads, "thumbnail", "embedding", "appearance"}
    read = TrainingSet.read(examples.classes, extractor, cache, outputs, examples.accepted)
    real, unreadable = read.with_copies_grouped(), read.unreadable
    _require(1 if method.closed_form else products.FEWEST, real)
    if method.learns_from_defects:
        method = method.shown(real.drawn_on(extractor, cache))
    if examples.defects:
        bad = cache.get(extractor, examples.defects, method.reads)
        if not len(bad.features):
            raise OneClassError(f"None of the defects can be read. For one, {bad.errors[0]}")
        method, unreadable = method.taught_by(bad.features), unreadable + bad.errors
    if real.different >= products.FEWEST:
        found, set_aside = _fit_without_strays(method, real, training, rate)
        if set_aside and method.learns_from_defects:  # they may have been drawn on
            method = method.shown(found.train.drawn_on(extractor, cache))
            found = _fit_and_score(method, found.train, training, rate)
    else:
        train = real.with_nudged_copies(extractor, cache, outputs)
        found, set_aside = _fit_and_score(method, train, training, rate), []

    heatmaps = found.held_out.get("heatmap")
    threshold = Calibration(
        found.held_out["score"].sort().values.numpy(),
        rate,
        peaks=None if heatmaps is None else heatmaps.flatten(1).amax(1).numpy(),
        from_copies=real.different == 1,
    )
    originals = set(real.subset(~real["accepted"]).images)
    scores = zip(found.train.images, found.scores.tolist(), strict=True)
    kept = dict(sorted(((i, s) for i, s in scores if i in originals), key=lambda pair: -pair[1]))
    remarks = strays.remarks(set_aside, len(kept))
    if (given := int((~read["accepted"]).sum())) > real.different:
        remarks.append(f"With copies as one, the {given} good images count as {real.different}.")
    reference = _drift_reference(found)
    if reason := drift.why_off(reference):
        remarks.append(f"The drift check is off: {reason}.")
    return Calibrated(
        found.model,
        extractor,
        len(kept),
        unreadable,
        threshold,
        _provenance(method, examples, extractor, list(kept), unreadable),
        reference,
        [(image.name, score) for image, score in kept.items()],
        set_aside,
        remarks,
    )


def _extractor(method: Method, examples: Examples, training: Training) -> Extractor:
    good = examples.good
    method.check_size(len(good) + len(examples.accepted))
    extractor = Extractor.suited_to(good, training.backbone, method.view_detail, examples.region)
    training.backbone = extractor.backbone  # a method may ask for its view
    return extractor


def _require(needed: int, train: TrainingSet) -> None:
    if train.different < needed:
        example = f" Unreadable, for one: {train.unreadable[0]}." if train.unreadable else ""
        raise OneClassError(
            f"This method needs at least {needed} different, readable good image(s) that are not "
            f"accepted, and found {train.different} among {len(train.sources)}. Add more.{example}"
        )


def _fit_without_strays(
    method: Method, train: TrainingSet, training: Training, rate: float
) -> tuple[_Scored, list[SetAside]]:
    """Set aside the rare kinds of image, and then fit again while any scores far above the rest."""
    rare = products.too_rare(train.features) & ~train["accepted"]
    set_aside = [SetAside(image.name, strays.RARE) for image in train.subset(rare).images]
    found = _fit_and_score(method, train.subset(~rare), training, rate)
    for _ in range(_MOST_ROUNDS - 1):
        train, gaussian = found.train, isinstance(found.model, Inspector)
        odd = strays.far_out(found.for_strays, found.held_out["score"].numpy(), gaussian)
        if not (odd := odd & ~train["accepted"]).any():
            break
        if (searched := train.with_odd_groups_searched(odd)).different > train.different:
            train = searched
        else:
            set_aside += [SetAside(image.name, strays.ODD) for image in train.subset(odd).images]
            train = train.subset(~odd)
        found = _fit_and_score(method, train, training, rate)
    return found, set_aside


def _fit_and_score(method: Method, train: TrainingSet, training: Training, rate: float) -> _Scored:
    train = train.with_products()
    held = splits.hold_out(method, train.features, training, calibration.images_needed(rate))
    model, details = standardising.per_product(held.model, train), held.measured
    once = np.zeros(len(held.rows), bool)
    once[np.unique(train["group"][held.rows], return_index=True)[1]] = True
    unmasked = None
    if isinstance(model, PerProduct):
        # A stray widens any scale that it has a part in, and would hide behind that.
        details = unmasked = standardising.standardise(model, held, once, crossed=True)
        if not model.scale_may_overfit:
            details = standardising.standardise(model, held, once, crossed=False)
    elif isinstance(model, Joined):
        if method.standardises:
            details = standardising.standardise(model, held, once, crossed=False)
        details |= model.join(details)
    if not details["score"].isfinite().all():
        raise OneClassError("Some training images scored NaN. Lower method.lr.")
    scores = np.empty(len(train.features))
    scores[held.rows] = details["score"].numpy()
    if len(rest := np.setdiff1d(np.arange(len(scores)), held.rows)):
        scores[rest] = inference.evaluate(model, train.features.subset(rest), "Checking")["score"]
    once_each = {name: values[torch.from_numpy(once)] for name, values in details.items()}
    for_strays = scores.copy()
    for_strays[held.rows] = (unmasked or details)["score"].numpy()
    return _Scored(model, train, once_each, scores, for_strays)


def _drift_reference(found: _Scored) -> drift.Reference:
    """Take one real image from each group of copies."""
    real = found.train.subset(~found.train["stand_in"])
    once = real.features.subset(np.unique(real["group"], return_index=True)[1])
    device = inference.device_of(found.model)
    shown = [product_of(found.model, x["embedding"].to(device)).cpu() for x in once.batches(256)]
    return drift.Reference(once["appearance"].numpy(), np.concatenate(shown))


def _provenance(
    method: Method,
    examples: Examples,
    extractor: Extractor,
    kept: Sequence[Source],
    unreadable: Sequence[UnreadableImage],
) -> Provenance:
    _, channels, sizes = decoding.survey(kept)
    size, skipped = decoding.typical(sizes), {error.name for error in unreadable}
    accepted = decoding.survey([i for i in examples.accepted if i.name not in skipped]).sizes
    return Provenance.now(
        [*examples.good, *examples.accepted, *examples.defects],
        precision=extractor.backbone.precision,
        images=len(kept),
        accepted=len(accepted),
        defects=sum(image.name not in skipped for image in examples.defects),
        image_size=list(size),
        one_shape=all(shapes.alike(own, size) for own in {*sizes, *accepted}),
        grey=channels == 1,
        dtype=frames.first_type(reversed(kept)),  # the most typical image is last
        detail=method.view_detail or "normal",
        region=examples.region is not None,
        classes=list(examples.classes) if any(examples.classes) else [],
    )
