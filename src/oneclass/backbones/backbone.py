"""Preprocessing, a frozen trunk, and the fully connected tail that OC-CNN trains.

A backbone has named outputs, one row per image:

- `trunk`: what the frozen part yields, flat.
- `embedding`: the trunk's output after the pretrained tail (fc7 before its ReLU), if there is one.
- `patches`: a (rows, columns, dim) grid of unit vectors.
- `thumbnail`: a small grey copy, by which copies of one image are recognised.
- `pixels`: the resized image in [0, 1], for the backbone of that name.
"""

import copy
import hashlib
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from oneclass.backbones import weights
from oneclass.errors import OneClassError, first_line, unknown
from oneclass.models.tail import Tail
from oneclass.runtime import files, hardware, kernels, randomness

ImageSize = Annotated[int, Field(ge=4, le=2048)]
Channels = Literal[1, 3]
THUMBNAIL_SIZE = 24


@dataclass(frozen=True)
class Spec:
    """With the weights, all that decides a backbone's outputs."""

    name: str
    image_size: int
    channels: int | None = 3  # None: as many as the training images have
    interpolation: str = "bilinear"
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    patch_layers: Sequence[str] = ()


class Backbone(nn.Module):
    """Takes (batch, channels, size, size) in [0, 1]. With no network, the features are pixels."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: Spec, network: nn.Module | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.low_precision = False  # bfloat16
        self.tail = _detach_tail(network)
        self.network = network
        self.register_buffer("mean", torch.tensor(spec.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(spec.std).view(-1, 1, 1), persistent=False)
        self.requires_grad_(False).eval()
        if network is not None:
            kernels.accelerate(network)
        self.channels_last()

    def channels_last(self) -> "Backbone":
        return self.to(memory_format=torch.channels_last)

    def placed(self, device: torch.device, precision: hardware.Precision) -> "Backbone":
        """A backbone on that device. This one, which others may be using, stays as it is."""
        placed = copy.copy(self) if device == self.device else copy.deepcopy(self).to(device)
        placed.low_precision = self.network is not None and hardware.uses_bfloat16(
            device, precision
        )
        return placed

    def with_channels(self, channels: int) -> "Backbone":
        """Settle the number of channels, if it was left to the training images."""
        if self.spec.channels:
            return self
        return Backbone(replace(self.spec, channels=channels)).to(self.device)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def batch_size(self) -> int:
        if self.network is None:
            return 256
        # On a CPU, as many pixels as in eight images of 224: more would overflow its cache.
        suited = max(8 * 224**2 // self.spec.image_size**2, 1)
        return 64 if self.device.type == "cuda" else min(suited, 32)

    @cached_property
    def digest(self) -> str:
        """A hash of the preprocessing and the weights."""
        digest = hashlib.sha256(files.fingerprint(asdict(self.spec)).encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy())
        return digest.hexdigest()

    def forward(self, pixels: Tensor, outputs: Collection[str]) -> dict[str, Tensor]:
        found = {}
        if self.network is None:
            if "patches" in outputs:
                raise OneClassError(_NO_PATCHES.format(self.spec.name))
            found["pixels"], found["trunk"] = pixels, pixels.flatten(1)
        else:
            found = self._run_network(self.network, pixels, "patches" in outputs)
        if "embedding" in outputs:
            found["embedding"] = self.tail(found["trunk"])
        if "thumbnail" in outputs:
            grey = pixels.mean(1, keepdim=True)
            found["thumbnail"] = F.adaptive_avg_pool2d(grey, THUMBNAIL_SIZE).flatten(1)
        return {name: found[name] for name in outputs}

    def _run_network(self, network: nn.Module, pixels: Tensor, patches: bool) -> dict[str, Tensor]:
        maps: list[Tensor] = []
        hooks = [
            network.get_submodule(layer).register_forward_hook(lambda _, __, y: maps.append(y))
            for layer in (self.spec.patch_layers if patches else ())
        ]
        x = ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        try:
            with torch.autocast(x.device.type, torch.bfloat16, enabled=self.low_precision):
                found = {"trunk": network(x).flatten(1).float()}
        finally:
            for hook in hooks:
                hook.remove()
        if patches:
            found["patches"] = self._patch_grid([layer.float() for layer in maps])
        return found

    def _patch_grid(self, maps: list[Tensor]) -> Tensor:
        """Join the layers' outputs on the last one's grid, with equal weight."""
        if not maps:
            raise OneClassError(_NO_PATCHES.format(self.spec.name))
        grids = [self._as_grid(layer) for layer in maps]
        size = grids[-1].shape[2], grids[-1].shape[3]
        grids = [F.normalize(F.adaptive_avg_pool2d(grid, size), dim=1) for grid in grids]
        # Half precision halves the cache, and is far finer than the spread between patches.
        return F.normalize(torch.cat(grids, 1), dim=1).permute(0, 2, 3, 1).half()

    def _as_grid(self, x: Tensor) -> Tensor:
        if x.ndim == 3:  # a transformer's tokens
            x = x[:, getattr(self.network, "num_prefix_tokens", 0) :]
            side = int(x.shape[1] ** 0.5)
            return x.unflatten(1, (side, side)).permute(0, 3, 1, 2)
        if getattr(self.network, "output_fmt", "NCHW") == "NHWC":
            return x.permute(0, 3, 1, 2)
        # A convolution's single position sees too little, so it is joined with its neighbours.
        return F.avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=False)


_NO_PATCHES = "The backbone {} has no patch features. Use dinov2_small, or set its patch_layers."


def _detach_tail(network: nn.Module | None) -> Tail:
    """Take fc6 and fc7 out of an AlexNet or a VGG. Other networks have an empty tail."""
    if network is None:
        return Tail([])
    layers: list[nn.Module] = []
    if type(network).__name__ == "AlexNet":
        layers = [network.get_submodule(f"classifier.{index}") for index in (1, 4)]
        network.classifier = nn.Identity()
    elif type(network).__name__ == "VGG":
        layers = [network.get_submodule(f"pre_logits.{name}") for name in ("fc1", "fc2")]
        network.pre_logits, network.head = nn.Identity(), _Unpooled()
    return Tail.of(layers)


class _Unpooled(nn.Module):
    def forward(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        return x


def pixels(image_size: ImageSize, channels: Channels | None = None) -> Backbone:
    return Backbone(Spec("pixels", image_size, channels))


def pretrained(
    name: str | None,
    weights: Path | None = None,
    image_size: ImageSize | None = None,
    patch_layers: tuple[str, ...] | None = None,
) -> Backbone:
    if name is None:
        raise OneClassError("backbone.name is not set. Add, say, backbone.name=resnet50.a1_in1k.")
    file = weights.expanduser() if weights else None
    status = file.stat() if file and file.exists() else None
    edition = status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _pretrained(name, file, edition, image_size, patch_layers)


@lru_cache(maxsize=1)  # the jobs of a sweep mostly share their backbone
def _pretrained(
    name: str,
    file: Path | None,
    edition: object,
    image_size: int | None,
    patch_layers: tuple[str, ...] | None,
) -> Backbone:
    published = weights.published_config(name)
    image_size = image_size or published["input_size"][-1]
    with randomness.exclusive():  # building a network draws random weights first
        network = weights.pretrained(name, image_size, patch_layers or (), file)
    if patch_layers is None:
        stages = list(getattr(network, "feature_info", []))
        patch_layers = tuple(stage["module"] for stage in stages[-2:-1])
    layers = dict(network.named_modules())
    for layer in patch_layers:
        if layer not in layers:
            raise unknown("layer in backbone.patch_layers", layer, filter(None, layers))
    look = published["interpolation"], published["mean"], published["std"]
    backbone = Backbone(Spec(name, image_size, 3, *look, patch_layers), network)
    try:
        backbone(torch.zeros(1, 3, image_size, image_size), ["embedding"])
    except (RuntimeError, AssertionError) as error:
        raise OneClassError(
            f"{name} can't take images of {image_size} pixels ({first_line(error)}). "
            "Leave backbone.image_size at its default."
        ) from error
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise OneClassError(f"The weights of {name} in {file} hold NaN. Use an undamaged file.")
    backbone.digest  # noqa: B018  (taken once, for all the copies that are placed later)
    return backbone
