"""The backbones that `conf/backbone/` can name."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import nn

from oneclass.backbones import dinov2, weights
from oneclass.backbones.backbone import Backbone, Spec
from oneclass.errors import OneClassError, first_line, unknown
from oneclass.runtime import randomness

ImageSize = Annotated[int, Field(ge=4, le=2048)]
Channels = Literal[1, 3]


def pixels(image_size: ImageSize, channels: Channels | None = None) -> Backbone:
    """Make a backbone whose features are the resized image."""
    return Backbone(Spec("pixels", image_size, channels))


def pretrained(
    name: str | None,
    weights: Path | None = None,
    image_size: ImageSize | None = None,
    patch_layers: tuple[str, ...] | None = None,
) -> Backbone:
    """Load a network's pretrained weights, from the hub or from a file."""
    if name is None:
        raise OneClassError("backbone.name is not set. Add, say, backbone.name=resnet50.a1_in1k.")
    file = weights.expanduser() if weights else None
    status = file.stat() if file and file.exists() else None
    edition = status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _pretrained(name, file, edition, image_size, patch_layers)


def _in_whole_patches(name: str, image_size: int) -> int:
    """Round up to a multiple of a transformer's patch, or it would never see the last pixels."""
    patch = int(found[1]) if (found := re.search(r"patch(\d+)", name)) else 1
    if image_size < patch:
        raise OneClassError(
            f"{name} can't take images of {image_size} pixels, less than one patch. "
            "Leave backbone.image_size at its default."
        )
    return -(-image_size // patch) * patch


@lru_cache(maxsize=1)  # the jobs of a sweep mostly share their backbone
def _pretrained(
    name: str,
    file: Path | None,
    edition: object,
    image_size: int | None,
    patch_layers: tuple[str, ...] | None,
) -> Backbone:
    published = weights.published_config(name)
    image_size = _in_whole_patches(name, image_size or published["input_size"][-1])
    with randomness.exclusive():  # building a network draws random weights first
        network = weights.pretrained(name, image_size, patch_layers or (), file)
    if patch_layers is None:
        stages = list(getattr(network, "feature_info", []))
        patch_layers = tuple(stage["module"] for stage in stages[-2:-1])
    look = published["interpolation"], published["mean"], published["std"]
    backbone = Backbone(Spec(name, image_size, 3, *look, patch_layers), network)
    if not isinstance(network, dinov2.DINOv2):  # it takes any size, and was chosen by its layers
        _check_layers_and_size(backbone, network)
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise OneClassError(f"The weights of {name} in {file} hold NaN. Use an undamaged file.")
    backbone.weights_digest  # noqa: B018  (taken once, for all the copies that are placed later)
    return backbone


def _check_layers_and_size(backbone: Backbone, network: nn.Module) -> None:
    spec, layers = backbone.spec, dict(network.named_modules())
    for layer in spec.patch_layers:
        if layer not in layers:
            raise unknown("layer in backbone.patch_layers", layer, filter(None, layers))
    try:
        backbone(torch.zeros(1, 3, *spec.input_size), ["embedding"])
    except (RuntimeError, AssertionError) as error:
        raise OneClassError(
            f"{spec.name} can't take images of {spec.image_size} pixels ({first_line(error)}). "
            "Leave backbone.image_size at its default."
        ) from error
