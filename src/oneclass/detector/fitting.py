"""Fit a model on good images: alone for an experiment, or with a threshold for a detector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oneclass.detector import calibration, shapes, splits, standardising, strays
from oneclass.detector.calibration import Calibration
from oneclass.detector.provenance import Provenance
from oneclass.detector.strays import SetAside
from oneclass.detector.training_set import TrainingSet, nudged
from oneclass.errors import OneClassError, UnreadableImage
from oneclass.features import Extractor
from oneclass.features.cache import FeatureCache
from oneclass.images import decoding
from oneclass.images.sources import Source
from oneclass.methods import inference, products
from oneclass.methods.base import Method
from oneclass.methods.context import Training
from oneclass.models import Joined, Model
from oneclass.models.base import Details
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
    ranking: Sequence[tuple[str, float]]  # of the good images in the model, the least typical first
    set_aside: Sequence[SetAside]
    remarks: Sequence[str]  # for the user


def fit_model(method: Method, classes: Classes, training: Training, cache: FeatureCache) -> Fitted:
    """Fit on all the images as they are, as a method's paper would."""
    extractor = _extractor(method, Examples(classes), training)
    train = TrainingSet.read(classes, extractor, cache, method.reads)
    _require(2, train)
    model: Model
    if method.standardises:
        train = train.with_products() if "embedding" in method.reads else train
        held = splits.hold_out(method, train.features, training, 2, _ENOUGH_FOR_A_SCALE)
        model = held.model
        assert isinstance(model, Joined | PerProduct)
        model.standardise_on(held.measured)
    else:
        model = method.fitted(train.features, training)
    return Fitted(model, extractor, len(train.features), train.unreadable)


def fit_calibrated(
    method: Method, examples: Examples, training: Training, cache: FeatureCache, rate: float
) -> Calibrated:
    """Fit a model and its threshold, without the images that don't belong among the good ones."""
    extractor = _extractor(method, examples, training)
    outputs = {*method.reads, "thumbnail", "embedding"}
    train = TrainingSet.read(examples.classes, extractor, cache, outputs, examples.accepted)
    train = train.with_copies_grouped()
    _require(1 if method.closed_form else products.FEWEST, train)
    unreadable, real = train.unreadable, train
    if train.different < products.FEWEST:
        train = _with_nudged_copies(train, extractor, cache, outputs)

    rare = products.too_rare(train.features) & ~train["accepted"]
    set_aside = [SetAside(image.name, strays.RARE) for image in train.subset(rare).images]
    train = train.subset(~rare)
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        train = train.with_products()
        model, details, scores = _fit_and_score(method, train, training, rate)
        odd = strays.far_out(scores, details["score"].numpy(), isinstance(model, PerProduct))
        odd &= ~train["accepted"]
        if not (odd.any() and rounds_left):
            break
        set_aside += [SetAside(image.name, strays.ODD) for image in train.subset(odd).images]
        train = train.subset(~odd)

    peaks = details["heatmap"].flatten(1).amax(1).numpy() if "heatmap" in details else None
    threshold = Calibration(
        details["score"].sort().values.numpy(), rate, peaks, from_copies=real.different == 1
    )
    originals = set(real.subset(~real["accepted"]).images)
    kept = [(i, float(s)) for i, s in zip(train.images, scores, strict=True) if i in originals]
    ranking = [(image.name, score) for image, score in sorted(kept, key=lambda pair: -pair[1])]
    provenance = _provenance(method, examples, extractor, [image for image, _ in kept])
    remarks = strays.remarks(set_aside, len(kept))
    if (copies := len(examples.good) - len(unreadable) - len(set_aside) - train.different) > 0:
        remarks.append(f"{copies} image(s) are copies of others, or accepted, and don't count.")
    found = threshold, provenance, ranking, set_aside, remarks
    return Calibrated(model, extractor, len(kept), unreadable, *found)


def _extractor(method: Method, examples: Examples, training: Training) -> Extractor:
    good = examples.good
    method.check_size(len(good) + len(examples.accepted))
    extractor = Extractor.suited_to(good, training.backbone, method.view_detail, examples.region)
    training.backbone = extractor.backbone  # a method may ask for its view
    return extractor


def _provenance(
    method: Method, examples: Examples, extractor: Extractor, kept: Sequence[Source]
) -> Provenance:
    _, channels, sizes = decoding.survey(kept)
    size = decoding.typical(sizes)
    others = decoding.survey(examples.accepted).sizes
    return Provenance.now(
        [*examples.good, *examples.accepted, *examples.defects],
        precision="bfloat16" if extractor.backbone.low_precision else "float32",
        images=len(kept),
        accepted=len(others),
        defects=len(examples.defects),
        image_size=list(size),
        one_shape=all(shapes.alike(own, size) for own in {*sizes, *others}),
        grey=channels == 1,
        detail=method.view_detail or "normal",
        region=examples.region is not None,
        classes=list(examples.classes) if any(examples.classes) else [],
    )


def _require(needed: int, train: TrainingSet) -> None:
    if train.different < needed:
        example = f" Unreadable, for one: {train.unreadable[0]}." if train.unreadable else ""
        raise OneClassError(
            f"This method needs at least {needed} different, readable good image(s) that are not "
            f"accepted, and found {train.different} among {len(train.sources)}. Add more.{example}"
        )


def _with_nudged_copies(
    train: TrainingSet, extractor: Extractor, cache: FeatureCache, outputs: set[str]
) -> TrainingSet:
    """Add turned and shifted copies of few images, so that a model can be fitted without each.

    They stay with their original. Those of a single image are all there is to hold out.
    """
    ordinary = np.flatnonzero(~train["accepted"])
    originals = ordinary[np.unique(train["group"][ordinary], return_index=True)[1]]
    copies = [nudged(train.images[index], extractor) for index in originals]
    sources = [*train.images, *(copy for own in copies for copy in own)]
    origin = np.r_[np.arange(len(train.images)), np.repeat(originals, len(copies[0]))]
    columns = {name: train[name][origin] for name in ("label", "accepted", "group")}
    if len(originals) == 1:
        columns["group"][len(train.images) :] = len(origin) + np.arange(len(copies[0]))
    return TrainingSet.read({"": sources}, extractor, cache, outputs).with_columns(**columns)


def _fit_and_score(
    method: Method, train: TrainingSet, training: Training, rate: float
) -> tuple[Model, Details, np.ndarray]:
    """Return the model, the details of one held-out image per group, and every image's score."""
    held = splits.hold_out(method, train.features, training, calibration.images_needed(rate))
    model, details = standardising.per_product(held.model, train), held.measured
    once = np.zeros(len(held.rows), bool)
    once[np.unique(train["group"][held.rows], return_index=True)[1]] = True
    if isinstance(model, PerProduct) or (isinstance(model, Joined) and method.standardises):
        details = standardising.standardise(model, held, once)
    elif isinstance(model, Joined):
        details |= model.join(details)
    if not details["score"].isfinite().all():
        raise OneClassError("Some training images scored NaN. Lower method.lr.")
    scores = np.empty(len(train.features))
    scores[held.rows] = details["score"].numpy()
    if len(rest := np.setdiff1d(np.arange(len(scores)), held.rows)):
        scores[rest] = inference.evaluate(model, train.features.subset(rest), "Checking")["score"]
    return model, {name: values[once] for name, values in details.items()}, scores
