"""Put scores on the scale of the product that an image shows."""

from collections.abc import Mapping

import torch
from torch import Tensor

from oneclass.models.base import Details, Model
from oneclass.models.shallow import squared_distances

_PRIOR_IMAGES = 3  # the weight of the expected spread beside a product's own images
_SHARPNESS = 30  # a product that is a tenth farther away gets a twentieth of the weight


class Products(Model):
    """Tells how much an image belongs to each product, by the nearest of its examples."""

    examples: Tensor  # (products, count, dim)

    def __init__(self, examples: Tensor) -> None:
        super().__init__(examples=examples)

    def forward(self, embedding: Tensor) -> Tensor:
        squared = squared_distances(embedding, self.examples.flatten(0, 1))
        distances = squared.unflatten(1, self.examples.shape[:2]).amin(2).sqrt() + 1e-6
        return (-_SHARPNESS * distances / distances.amin(1, keepdim=True)).softmax(1)


def robust_scale(values: Tensor) -> tuple[Tensor, Tensor]:
    """Estimate each column's median, and its standard deviation above that, despite outliers.

    Only the upper side of a score decides the false alarms, and it is mostly the longer one.
    """
    centre = values.quantile(0.5, dim=0)
    limit = 6 * (values - centre).abs().quantile(0.5, dim=0)
    return centre, (2 * (values - centre).clamp(min=0).minimum(limit).square().mean(0)).sqrt()


class PerProduct(Model):
    """Standardises what it measures on held-out good images of the same product.

    One threshold then suits all products, however much more one varies than another.
    """

    products: Products
    centre: Tensor  # (products, columns)
    spread: Tensor

    def __init__(self, products: Products, columns: int, **arguments: object) -> None:
        super().__init__(products=products, **arguments)
        self.register_buffer("centre", torch.zeros(len(products.examples), columns))
        self.register_buffer("spread", torch.ones(len(products.examples), columns))

    @property
    def scale_may_overfit(self) -> bool:
        """Whether `standardise_on` fits much to few images. One scale for all ranks them alike."""
        return len(self.centre) > 1

    def measure(self, *inputs: Tensor) -> Details:
        """Compute all that `columns` and `join` need. `product` has the weights of `products`."""
        raise NotImplementedError

    def columns(self, measured: Mapping[str, Tensor]) -> Tensor:
        """Stack the values to be standardised, as (images, columns)."""
        raise NotImplementedError

    def join(self, measured: Mapping[str, Tensor]) -> Details:
        """Compute `score`, and any other details, from the standardised columns."""
        raise NotImplementedError

    def expected_spread(self, own: Tensor) -> Tensor:
        """Say what spread to expect of a product with few images, given what its own show."""
        return torch.where(own > 0, own, 1)

    def standardise_on(self, held_out: Mapping[str, Tensor]) -> None:
        values, product = self.columns(held_out), held_out["product"].argmax(1)
        for index in range(len(self.centre)):
            own = values[product == index] if (product == index).sum() > 1 else values
            centre, spread = robust_scale(own)
            expected = self.expected_spread(spread)
            trust = (len(own) - 1) / (len(own) - 1 + _PRIOR_IMAGES)
            self.centre[index] = centre
            self.spread[index] = spread.maximum(expected / 4) ** trust * expected ** (1 - trust)

    def scale(self, measured: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return each image's centre and spread, as (images, columns)."""
        weights = measured["product"]
        return weights @ self.centre.to(weights.device), weights @ self.spread.to(weights.device)

    def details(self, *inputs: Tensor) -> Details:
        return self.join(self.measure(*inputs))

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.details(*inputs)["score"]


class Rescaled(PerProduct):
    """Any model, for a folder of several products or classes. `labels` has each product's class."""

    inner: Model
    labels: list[int]

    def __init__(self, products: Products, inner: Model, labels: list[int]) -> None:
        super().__init__(products, columns=1, inner=inner, labels=labels)
        self.reads = tuple(dict.fromkeys((*inner.reads, "embedding")))
        self.batch_size = inner.batch_size

    def measure(self, *inputs: Tensor) -> Details:
        weights = self.products(inputs[self.reads.index("embedding")])
        nearest = weights.argmax(1)
        found = self.inner.details(*inputs[: len(self.inner.reads)])
        return {"label": nearest.new_tensor(self.labels)[nearest], **found, "product": weights}

    def columns(self, measured: Mapping[str, Tensor]) -> Tensor:
        return measured["score"][:, None]

    def join(self, measured: Mapping[str, Tensor]) -> Details:
        centre, spread = self.scale(measured)
        found = {name: value for name, value in measured.items() if name != "product"}
        if "heatmap" in found:  # in the units of the score
            found["heatmap"] = (found["heatmap"] - centre[..., None]) / spread[..., None]
        return found | {"score": ((self.columns(measured) - centre) / spread)[:, 0]}
