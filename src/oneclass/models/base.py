"""The model contract, and how a model is described in JSON and rebuilt from it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

Details = dict[str, Tensor]


class Model(nn.Module):
    """Takes the backbone outputs named in `reads`, in that order.

    A subclass hands all its constructor's arguments to this one, which makes them attributes.
    They may be tensors, other models, or anything that JSON can hold.
    """

    reads: tuple[str, ...] = ("embedding",)
    exportable: ClassVar[bool] = True
    batch_size: ClassVar[int] = 256  # for scoring
    known: ClassVar[dict[str, type["Model"]]] = {}

    def __init_subclass__(cls) -> None:
        Model.known[cls.__name__] = cls

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self.argument_names = tuple(arguments)
        for name, value in arguments.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value.float())
            else:
                setattr(self, name, value)

    def details(self, *inputs: Tensor) -> Details:
        """`score`, and whatever else it can tell: part scores, `heatmap`, `reconstruction`."""
        return {"score": self(*inputs)}

    def embed(self, x: Tensor) -> Tensor:
        """The learned features, for a model that another method can be fitted on."""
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
        """The parts, as they come."""
        raise NotImplementedError

    def join(self, measured: Mapping[str, Tensor]) -> Details:
        """`score`, and any other figure that follows from the parts."""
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
    """(1 − α)·first + α·second."""

    alpha: float

    def mix(self, measured: Mapping[str, Tensor], alpha: float) -> Tensor:
        first, second = self.standardised(measured).unbind(1)
        return (1 - alpha) * first + alpha * second

    def join(self, measured: Mapping[str, Tensor]) -> Details:
        return {"score": self.mix(measured, self.alpha)}


def describe(value: Any) -> Any:
    if isinstance(value, Model):
        arguments = {name: describe(getattr(value, name)) for name in value.argument_names}
        return {"model": type(value).__name__, "arguments": arguments}
    return {"shape": list(value.shape)} if isinstance(value, Tensor) else value


def rebuild(description: Any, state: Mapping[str, Tensor]) -> Model:
    """Only classes of this package can be named, so a description runs no foreign code."""

    def build(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if "shape" in value:
            return torch.empty(value["shape"])
        arguments = {name: build(argument) for name, argument in value["arguments"].items()}
        return Model.known[value["model"]](**arguments)

    with torch.device("meta"):  # nothing is allocated or initialised only to be overwritten
        model: Model = build(description)
    model.load_state_dict(state, assign=True)
    return model.eval().requires_grad_(False)
