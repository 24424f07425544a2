"""Describe a model in JSON, and rebuild it from that and its tensors."""

import inspect
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oneclass import plugins
from oneclass.errors import OneClassError, first_line
from oneclass.models.base import Model, classes_named, is_built_in
from oneclass.runtime import randomness

_RULE = (
    "Its constructor must pass all its arguments on to Model's, by name, and each must be a "
    "tensor, a Model or what JSON can hold."
)


def describe(value: Any) -> Any:
    """Describe a model, or one of its arguments, in JSON. A tensor is described by its shape."""
    if isinstance(value, Model):
        arguments = {name: describe(getattr(value, name)) for name in value.argument_names}
        module = type(value).__module__
        origin = {} if is_built_in(module) else {"module": module}
        return {"model": type(value).__name__, **origin, "arguments": arguments}
    if isinstance(value, nn.ModuleList):
        return {"models": [describe(model) for model in value]}
    if isinstance(value, dict):
        return {"dict": value}
    return {"shape": list(value.shape)} if isinstance(value, Tensor) else value


def rebuild(description: Any, state: Mapping[str, Tensor]) -> Model:
    """Build a model from its description and state. The description chooses no import."""

    def build(value: Any, path: tuple[str, ...]) -> Any:
        if not isinstance(value, dict):
            return value
        if "dict" in value:
            return value["dict"]
        if "models" in value:
            return [build(model, (*path, str(i))) for i, model in enumerate(value["models"])]
        if "shape" in value:
            return state[".".join(path)]
        arguments = {name: build(part, (*path, name)) for name, part in value["arguments"].items()}
        cls = _find_class(value["model"], value.get("module"), arguments)
        # Ours allocate nothing only to overwrite it. A user's may compute constants, and draw.
        with torch.device("meta") if is_built_in(cls.__module__) else randomness.exclusive():
            return cls(**arguments)

    model: Model = build(description, ())
    model.load_state_dict(state, assign=True)
    return model.eval().requires_grad_(False)


def require_saveable(model: Model) -> None:
    """Refuse a model of the user's own that would not come back from a file as it is."""
    for part in model.modules():
        if not isinstance(part, Model) or is_built_in(type(part).__module__):
            continue
        name, state = (
            type(part).__name__,
            {k: v.cpu().clone() for k, v in part.state_dict().items()},
        )
        if not _accepts(type(part), dict.fromkeys(part.argument_names)):
            raise OneClassError(f"The model {name} can't be saved. {_RULE}")
        try:
            loaded = rebuild(json.loads(json.dumps(describe(part))), state)
        except (TypeError, RuntimeError) as error:
            reason = first_line(error)
            raise OneClassError(f"The model {name} can't be saved ({reason}). {_RULE}") from error
        if lost := ", ".join(_lost_attributes(part, loaded)):
            raise OneClassError(
                f"Saving the model {name} would lose its {lost}. Make it an argument of the "
                "constructor or a buffer, or start its name with _ if scores don't depend on it."
            )


def _lost_attributes(model: Model, loaded: Model) -> Iterator[str]:
    for name, value in vars(model).items():
        if name.startswith("_") or name in ("training", "argument_names"):
            continue
        other = getattr(loaded, name, None)
        if isinstance(value, Tensor):
            same = isinstance(other, Tensor) and torch.equal(value.cpu(), other)
        elif isinstance(value, int | float | str | np.number | np.ndarray):
            same = np.array_equal(value, other)  # type: ignore[arg-type]
        elif isinstance(value, dict):
            same = isinstance(other, dict) and value.keys() == other.keys()
        else:
            same = (value is None) == (other is None)
        if not same:
            yield name


def _find_class(name: str, module: str | None, arguments: Mapping[str, Any]) -> type[Model]:
    """Find the class that a description names, among those imported or in installed plug-ins."""
    if module not in classes_named(name) and (module or not _candidates(name, module, arguments)):
        plugins.import_installed()
    found = _candidates(name, module, arguments)
    if len(found) == 1:
        return classes_named(name)[found[0]]
    wanted = f"{name!r} of the module {module!r}" if module else repr(name)
    if found:
        raise OneClassError(
            f"The detector needs the model class {wanted}, and {' and '.join(found)} each have "
            "one of that name. Import only the one that it was fitted with."
        )
    raise OneClassError(
        f"The detector needs the model class {wanted}, with the arguments ({', '.join(arguments)})."
        " Name its plug-in with --plugin, or install it. In Python, call oneclass.load_plugin"
        " before Detector.load. If it is not a user's own, upgrade oneclass."
    )


def _candidates(name: str, module: str | None, arguments: Mapping[str, Any]) -> list[str]:
    """List the modules whose class of this name takes these arguments.

    Without a module, the built-in class comes first. With one, a user's class of that name may
    have moved, as from a script's `__main__` to a module.
    """
    able = [origin for origin, cls in classes_named(name).items() if _accepts(cls, arguments)]
    preferred = [origin for origin in able if (origin == module if module else is_built_in(origin))]
    return preferred or [origin for origin in able if not is_built_in(origin)]


def _accepts(cls: type[Model], arguments: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(cls.__init__).bind(None, **arguments)
    except TypeError:
        return False
    return True
