"""Put a fitted model's scores on the scale of held-out good images."""

import numpy as np
import torch

from oneclass.detector.splits import HeldOut
from oneclass.detector.training_set import TrainingSet, classes_of
from oneclass.methods import inference, products
from oneclass.models import Joined, Model
from oneclass.models.base import Details
from oneclass.models.products import PerProduct, Rescaled

_FOLDS = 10


def per_product(model: Model, train: TrainingSet) -> Model:
    """Give a model that has no scale of its own one for each product, if there are several."""
    if isinstance(model, Joined | PerProduct) or not train["product"].any():
        return model
    router = products.examples_of(train.features, train["product"])
    labels = classes_of(train["product"], train["label"]).tolist()
    return Rescaled(router, model, labels).to(inference.device_of(model))


def standardise(
    model: Joined | PerProduct, held: HeldOut, once: np.ndarray, crossed: bool
) -> Details:
    """Set the model's scale from the held-out images marked `once`, and return all their details.

    If `crossed`, each image's own details come from a scale that it had no part in.
    """

    def select(which: np.ndarray) -> Details:
        return {name: values[torch.from_numpy(which)] for name, values in held.measured.items()}

    count = min(_FOLDS, once.sum()) if crossed and once.sum() >= products.FEWEST else 1
    fold = (np.cumsum(once) - 1) % count
    pieces = []
    for index in range(count):
        model.standardise_on(select(once & ((fold != index) | (count == 1))))
        pieces.append(select(fold == index) | model.join(select(fold == index)))
    model.standardise_on(select(once))
    back = np.argsort(np.argsort(fold, kind="stable"))
    return {name: values[back] for name, values in inference.concatenate(pieces).items()}
