"""The model contract, and the register of the classes that follow it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from oneclass.errors import OneClassError

Details = dict[str, Tensor]

_CLASSES: dict[str, dict[str, type["Model"]]] = {}  # by name, then by module


def is_built_in(module: str) -> bool:
    return module.startswith("oneclass.models.")


def classes_named(name: str) -> Mapping[str, type["Model"]]:
    """Return the imported model classes of this name, by module."""
    return _CLASSES.get(name, {})


class Model(nn.Module):
    """A fitted model, which scores the backbone outputs named in `reads`, taken in that order.

    A subclass hands all its constructor's arguments to this one, which makes them attributes.
    They may be tensors, other models, lists of models, or anything that JSON can hold.
    """

    reads: tuple[str, ...] = ("embedding",)
    exportable: ClassVar[bool] = True
    batch_size: int = 256  # for scoring

    def __init_subclass__(cls) -> None:
        namesakes = _CLASSES.setdefault(cls.__name__, {})
        if is_built_in(cls.__module__):  # files know these by their name alone
            for module in filter(is_built_in, namesakes.keys() - {cls.__module__}):
                raise OneClassError(
                    f"{module} and {cls.__module__} both define {cls.__name__}. Rename yours."
                )
        namesakes[cls.__module__] = cls

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self.argument_names = tuple(arguments)
        for name, value in arguments.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value.float())
            elif isinstance(value, list) and value and isinstance(value[0], Model):
                self.add_module(name, nn.ModuleList(value))
            else:
                setattr(self, name, value)

    def details(self, *inputs: Tensor) -> Details:
        """Compute `score`, and any part scores, `heatmap` and `reconstruction`."""
        return {"score": self(*inputs)}

    def embed(self, x: Tensor) -> Tensor:
        """Compute the learned features, on which another method can be fitted."""
        raise NotImplementedError


class Joined(Model):
    """Joins part scores of different scales, each standardised on held-out normal images."""

    parts: ClassVar[tuple[str, ...]]
    centre: Tensor
    spread: Tensor

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.register_buffer("centre", torch.zeros(len(self.parts)))
        self.register_buffer("spread", torch.ones(len(self.parts)))

    def measure(self, *inputs: Tensor) -> Details:
        """Compute the part scores, before they are standardised."""
        raise NotImplementedError

    def join(self, measured: Mapping[str, Tensor]) -> Details:
        """Compute `score`, and any other figure that follows from the parts."""
        raise NotImplementedError

    def scale_of(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return values.mean(0), values.std(0, correction=0)

    def standardise_on(self, held_out: Mapping[str, Tensor]) -> None:
        centre, spread = self.scale_of(self._stacked(held_out))
        self.centre.copy_(centre)
        self.spread.copy_(torch.where(spread > 1e-4 * centre.abs(), spread, 1))

    def standardised(self, measured: Mapping[str, Tensor]) -> Tensor:
        parts = self._stacked(measured)
        return (parts - self.centre.to(parts.device)) / self.spread.to(parts.device)

    def _stacked(self, measured: Mapping[str, Tensor]) -> Tensor:
        return torch.stack([measured[part] for part in self.parts], dim=1)

    def details(self, *inputs: Tensor) -> Details:
        measured = self.measure(*inputs)
        return measured | self.join(measured)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.details(*inputs)["score"]


class Mixture(Joined):
    """A weighted mean of two part scores: (1 − α)·first + α·second."""

    alpha: float

    def mix(self, measured: Mapping[str, Tensor], alpha: float) -> Tensor:
        first, second = self.standardised(measured).unbind(1)
        return (1 - alpha) * first + alpha * second

    def join(self, measured: Mapping[str, Tensor]) -> Details:
        return {"score": self.mix(measured, self.alpha)}
