"""Preprocessing, a frozen trunk, and the fully connected tail that OC-CNN trains.

A backbone has named outputs, one row per image:

- `trunk`: what the frozen part yields, flat.
- `embedding`: the trunk's output after the pretrained tail (fc7 before its ReLU), if there is one.
- `patches`: a (rows, columns, dim) grid of unit vectors.
- `close_patches`: such vectors for the patches that the view looks at closely, as (count, dim).
- `close_places`: the index of each of those in its look's grid.
- `overview`: a coarse grid of unit vectors over the whole image, from earlier layers.
- `map-<layer>`: any layer's output as it is, as (rows, columns, dim). See `maps`.
- `exposure`: each channel's mean.
- `thumbnail`: a small grey copy, by which copies of one image are recognised.
- `pixels`: the resized image in [0, 1], for the backbone of that name.
"""

import copy
import hashlib
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneclass.backbones import layers, maps, saliency
from oneclass.backbones.dinov2 import DINOv2
from oneclass.backbones.thumbnail import thumbnail
from oneclass.backbones.view import PATCH, Look, View
from oneclass.errors import OneClassError
from oneclass.models.tail import Tail
from oneclass.runtime import files, hardware, kernels
from oneclass.runtime.resampling import resized

FROM_PIXELS = {
    "pixels": lambda pixels: pixels,
    "thumbnail": thumbnail,
    "exposure": lambda pixels: pixels.mean((2, 3)),
}
_FROM_PATCHES = {"patches", "close_patches", "close_places", "overview"}
_SHALLOWER = {"6+8+9+12": "6+8+9"}
_THINNING = 3  # the blocks that serve only the class token get one patch in so many
_OVERVIEW_LAYER = "3+6"  # of DINOv2: these know colour and position, at half the network's cost


@dataclass(frozen=True)
class Spec:
    """All that decides a backbone's outputs, besides its weights."""

    name: str
    image_size: int
    channels: int | None = 3  # None: as many as the training images have
    interpolation: str = "bilinear"
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    patch_layers: Sequence[str] = ()
    view: View | None = None  # None: all of a square of `image_size`

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Spec":
        return replace(cls(**stored), view=stored["view"] and View.from_json(stored["view"]))

    @property
    def input_size(self) -> tuple[int, int]:
        """The height and width that each whole image is resized to."""
        return self.view.looks[-1].size if self.view else (self.image_size, self.image_size)


class Backbone(nn.Module):
    """Turns (batch, channels, height, width) in [0, 1] into named outputs.

    With no network, the features are the pixels.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: Spec, network: nn.Module | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.precision: hardware.Arithmetic = "float32"
        self.enlargement = 1.0  # of a typical image in the view, where one was planned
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
        """Return a backbone on that device. This one, which others may be using, stays as it is."""
        placed = copy.copy(self) if device == self.device else copy.deepcopy(self).to(device)
        has_int8 = isinstance(self.network, DINOv2)
        if self.network is None:
            precision = "float32"
        elif precision == "auto":
            precision = hardware.fastest_arithmetic(device, has_int8)
        elif precision == "int8" and not has_int8:
            raise OneClassError(f"{self.spec.name} has no int8 form. Set precision=auto.")
        placed.precision = precision
        return placed

    def with_spec(self, **changes: Any) -> "Backbone":
        """Return a backbone that shares this one's weights, with another view or channel count."""
        changed = copy.copy(self)
        changed.spec = replace(self.spec, **changes)
        return changed

    def shallower(self) -> "Backbone":
        """Return a backbone that leaves DINOv2's last blocks out of its default patch layer."""
        return self.with_spec(patch_layers=[_SHALLOWER.get(n, n) for n in self.spec.patch_layers])

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def skips_patches(self) -> bool:
        """Whether the network can be given some of an image's patches without the rest."""
        return isinstance(self.network, DINOv2)

    @property
    def takes_any_shape(self) -> bool:
        """Whether the network is free of layers that fix the size of its input."""
        fixed = getattr(self.network, "pretrained_cfg", {}).get("fixed_input_size")
        return self.network is not None and not fixed and not self.tail.widths

    @property
    def batch_size(self) -> int:
        """As many images as suit the device: on a CPU, more would overflow its cache."""
        if self.network is None:
            return 256
        view, size = self.spec.view, self.spec.image_size
        pixels = PATCH**2 * max(look.patches for look in view.looks) if view else size**2
        at_224, most = (64, 64) if self.device.type == "cuda" else (4, 16)
        return min(max(at_224 * 224**2 // pixels, 1), most)

    @cached_property
    def weights_digest(self) -> str:
        digest = hashlib.sha256()
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy())
        return digest.hexdigest()

    @property
    def digest(self) -> str:
        """A hash of the preprocessing and the weights."""
        return files.fingerprint([asdict(self.spec), self.weights_digest])

    def forward(self, pixels: Tensor, outputs: Collection[str]) -> dict[str, Tensor]:
        found = {name: make(pixels) for name, make in FROM_PIXELS.items() if name in outputs}
        wants_patches = not _FROM_PATCHES.isdisjoint(outputs)
        if wants_patches and not self.spec.patch_layers:
            raise OneClassError(
                f"The backbone {self.spec.name} has no patch features. "
                "Use dinov2_small, or set its patch_layers."
            )
        if self.network is None:
            found["trunk"] = pixels.flatten(1)
        elif wanted := {name: maps.layers_of(name) for name in outputs if maps.is_map(name)}:
            found |= self._look_at_all(pixels, self.spec.patch_layers) if wants_patches else {}
            whole = "trunk" in outputs or "embedding" in outputs
            found |= self._feature_maps(pixels, wanted, whole)
        elif self.spec.view and self.skips_patches and set(outputs) - set(found):
            found |= self._look_closely(pixels, self.spec.view)
        elif set(outputs) - set(found):
            found |= self._look_at_all(pixels, self.spec.patch_layers if wants_patches else ())
        if "embedding" in outputs:
            found["embedding"] = self.tail(found["trunk"])
        return {name: found[name] for name in outputs}

    def _run(
        self,
        pixels: Tensor,
        names: Sequence[str],
        chosen: Tensor | None = None,
        tiles: int = 1,
        thinning: int | None = 1,
        cloned: bool = False,
    ) -> tuple[Tensor, Any]:
        """Run the network, and return its output and those of the named layers.

        The options are those of `DINOv2.forward` and `layers.outputs_of`. Any network stops early
        if `thinning` is None.
        """
        options = chosen, tiles, thinning
        assert self.network is not None
        x = ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.precision == "bfloat16"):
            if self.skips_patches:
                last, inner = self.network(x, names, *options, int8=self.precision == "int8")
            else:
                whole = thinning is not None
                last, inner = layers.outputs_of(self.network, x, names, whole, cloned)
        return last.flatten(1).float(), {name: y.float() for name, y in inner.items()}

    def _look_at_all(self, pixels: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
        trunk, inner = self._run(pixels, names)
        if not inner:
            return {"trunk": trunk}
        grids = [self._as_grid(layer) for layer in inner.values()]
        size = grids[-1].shape[2], grids[-1].shape[3]
        patches = _joined([F.adaptive_avg_pool2d(x, size).permute(0, 2, 3, 1) for x in grids])
        places = torch.arange(size[0] * size[1], device=pixels.device)
        return {
            "trunk": trunk,
            "patches": patches,
            "close_patches": patches.flatten(1, 2),
            "close_places": places.expand(pixels.shape[0], -1),
            "overview": patches,
        }

    def _feature_maps(
        self, pixels: Tensor, wanted: dict[str, list[str]], whole: bool
    ) -> dict[str, Tensor]:
        needed = sorted({name for names in wanted.values() for name in names})
        # Cloned, or an in-place ReLU would change a map only if the network runs on past it.
        trunk, inner = self._run(pixels, needed, thinning=1 if whole else None, cloned=True)
        return {"trunk": trunk} | {
            output: maps.mean_of([self._as_grid(inner[name], pool=False) for name in names])
            for output, names in wanted.items()
        }

    def _as_grid(self, x: Tensor, pool: bool = True) -> Tensor:
        if x.ndim == 3:  # a transformer's tokens
            x = x[:, getattr(self.network, "num_prefix_tokens", 0) :]
            side = int(x.shape[1] ** 0.5)
            return x.unflatten(1, (side, side)).permute(0, 3, 1, 2)
        if getattr(self.network, "output_fmt", "NCHW") == "NHWC":
            return x.permute(0, 3, 1, 2)
        # A convolution's single position sees too little, so it is joined with its neighbours.
        return F.avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=False) if pool else x

    def _look_closely(self, pixels: Tensor, view: View) -> dict[str, Tensor]:
        """Run each look's patches through the network, and the overview through half of it."""
        found: dict[str, Tensor] = {}
        patches, places = [], []
        for look in view.looks:
            seen = _shrunk(pixels, look.grid)
            places.append(_chosen(seen, look))
            # A first look at all patches gives the overview too.
            free = [_OVERVIEW_LAYER] if look.is_dense and not found else []
            names = [*self.spec.patch_layers, *free]
            trunk, inner = self._run(seen, names, places[-1], look.tiles, _THINNING)
            patches.append(_joined([inner[name] for name in self.spec.patch_layers]))
            found.setdefault("trunk", trunk)
            if free:
                in_rows = inner[_OVERVIEW_LAYER][:, _tile_order(look).argsort()]
                found["overview"] = resized(in_rows.mT.unflatten(2, look.grid), view.overview)
        if "overview" not in found:
            _, inner = self._run(_shrunk(pixels, view.overview), [_OVERVIEW_LAYER], None, 1, None)
            found["overview"] = inner[_OVERVIEW_LAYER].mT.unflatten(2, view.overview)
        return found | {
            "overview": _joined([found["overview"].permute(0, 2, 3, 1)]),
            "close_patches": torch.cat(patches, 1),
            "close_places": torch.cat(places, 1),
        }


def _shrunk(pixels: Tensor, grid: Sequence[int]) -> Tensor:
    return resized(pixels, (PATCH * grid[0], PATCH * grid[1]), "bicubic").clamp(0, 1)


def _tile_order(look: Look) -> Tensor:
    """List the grid's indices along its longer side, so that equal runs of them are tiles."""
    rows, columns = look.grid
    indices = torch.arange(rows * columns).view(rows, columns)
    return (indices.T if columns >= rows else indices).flatten()


def _chosen(pixels: Tensor, look: Look) -> Tensor:
    order = _tile_order(look).to(pixels.device)
    if look.is_dense:
        return order.expand(pixels.shape[0], -1)
    return saliency.busiest(pixels, PATCH, look.patches, order)


def _joined(features: Sequence[Tensor]) -> Tensor:
    """Join layers along their last axis into unit vectors, with equal weight."""
    joined = F.normalize(torch.cat([F.normalize(x, dim=-1) for x in features], -1), dim=-1)
    return joined.half()  # halves the cache, and is far finer than the spread between patches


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
