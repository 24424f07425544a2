"""Run a fitted model over stored features."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from oneclass.errors import OneClassError
from oneclass.features import Features
from oneclass.models.base import Details, Model
from oneclass.runtime import hardware, progress


def device_of(model: Model) -> torch.device:
    return next(iter(model.state_dict().values()), torch.empty(0)).device


def inputs_for(model: Model, features: Features) -> list[Tensor]:
    device = device_of(model)
    return [features[name].to(device) for name in model.reads]


def evaluate(model: Model, features: Features, description: str = "Scoring") -> Details:
    """Compute every image's details, but for its reconstruction, which would fill the memory."""
    return _in_batches(model.details, model, features, description)


def measure(model: Model, features: Features, description: str) -> Details:
    """Compute what a model has yet to standardise, or the details of one that doesn't."""
    return _in_batches(getattr(model, "measure", model.details), model, features, description)


@torch.no_grad()
def _in_batches(
    compute: Callable[..., Details], model: Model, features: Features, description: str
) -> Details:
    batches = []
    with progress.bar(description, len(features)) as bar, hardware.repeatable():
        for batch in features.batches(model.batch_size):
            details = compute(*inputs_for(model, batch))
            _check_shapes(model, details, len(batch))
            batches.append({k: v.cpu() for k, v in details.items() if k != "reconstruction"})
            bar.update(len(batch))
    return concatenate(batches)


def _check_shapes(model: Model, details: Details, count: int) -> None:
    """Name a user's model whose scores or heat maps have other axes than the contract's."""
    for name, axes in (("score", ["images"]), ("heatmap", ["images", "rows", "columns"])):
        shape = tuple(details[name].shape) if name in details else None
        if shape is not None and (len(shape), shape[:1]) != (len(axes), (count,)):
            raise OneClassError(
                f"{type(model).__name__} gave a {name} of shape {shape} for {count} image(s). "
                f"Return one of shape ({', '.join(axes)})."
            )


@torch.no_grad()
def apply(function: Callable[[Tensor], Tensor], model: Model, features: Features) -> Tensor:
    """Apply one of the model's methods, such as `embed`, to all the images."""
    batches = features.batches(model.batch_size)
    return torch.cat([function(*inputs_for(model, batch)).cpu() for batch in batches])


def concatenate(batches: Sequence[Details]) -> Details:
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
