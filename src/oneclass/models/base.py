"""The model contract, and how a model is described in JSON and rebuilt from it."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from oneclass.errors import OneClassError

Details = dict[str, Tensor]

_CLASSES: dict[str, dict[str, type["Model"]]] = {}  # by name, then by module


def _is_built_in(module: str) -> bool:
    return module.startswith("oneclass.models.")


class Model(nn.Module):
    """A fitted model, which scores the backbone outputs named in `reads`, taken in that order.

    A subclass hands all its constructor's arguments to this one, which makes them attributes.
    They may be tensors, other models, or anything that JSON can hold.
    """

    reads: tuple[str, ...] = ("embedding",)
    exportable: ClassVar[bool] = True
    batch_size: int = 256  # for scoring

    def __init_subclass__(cls) -> None:
        namesakes = _CLASSES.setdefault(cls.__name__, {})
        if _is_built_in(cls.__module__):  # files know these by their name alone
            for module in filter(_is_built_in, namesakes.keys() - {cls.__module__}):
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


def describe(value: Any) -> Any:
    """Describe a model, or one of its arguments, in JSON. A tensor is described by its shape."""
    if isinstance(value, Model):
        arguments = {name: describe(getattr(value, name)) for name in value.argument_names}
        module = type(value).__module__
        origin = {} if _is_built_in(module) else {"module": module}
        return {"model": type(value).__name__, **origin, "arguments": arguments}
    return {"shape": list(value.shape)} if isinstance(value, Tensor) else value


def _find_class(name: str, module: str | None, arguments: Mapping[str, Any]) -> type[Model]:
    """Find the imported class that a description names, and that takes its arguments.

    Without a module, the built-in class comes first. With one, a user's class of that name may
    have moved, as from a script's `__main__` to a module.
    """
    namesakes = _CLASSES.get(name, {})
    able = {origin: cls for origin, cls in namesakes.items() if _accepts(cls, arguments)}
    preferred = [o for o in able if (o == module if module else _is_built_in(o))]
    found = preferred or [origin for origin in able if not _is_built_in(origin)]
    if len(found) == 1:
        return able[found[0]]
    wanted = f"{name!r} of the module {module!r}" if module else repr(name)
    if found:
        raise OneClassError(
            f"The detector needs the model class {wanted}, and {' and '.join(found)} each have "
            "one of that name. Import only the one that it was fitted with."
        )
    raise OneClassError(
        f"The detector needs the model class {wanted}, with the arguments ({', '.join(arguments)})."
        " Import that class before Detector.load, or upgrade oneclass if it is not your own."
    )


def _accepts(cls: type[Model], arguments: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(cls.__init__).bind(None, **arguments)
    except TypeError:
        return False
    return True


def rebuild(description: Any, state: Mapping[str, Tensor]) -> Model:
    """Build a model from its description and state. Nothing is imported, so no new code runs."""

    def build(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if "shape" in value:
            return torch.empty(value["shape"])
        arguments = {name: build(argument) for name, argument in value["arguments"].items()}
        return _find_class(value["model"], value.get("module"), arguments)(**arguments)

    with torch.device("meta"):  # nothing is allocated or initialised only to be overwritten
        model: Model = build(description)
    model.load_state_dict(state, assign=True)
    return model.eval().requires_grad_(False)
