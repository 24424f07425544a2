"""DINOv2's vision transformer (Oquab et al., 2023), for inference. Its layers have timm's names.

Every other network comes from timm. This one is the default, and importing timm takes as long as
scoring fifty images with it. A test holds it against timm's.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneclass.backbones.view import PATCH
from oneclass.runtime import integers, kernels
from oneclass.runtime.resampling import resized

_WIDTHS = {"vit_small_patch14_dinov2.lvd142m": 384, "vit_base_patch14_dinov2.lvd142m": 768}
PUBLISHED = {
    "classifier": "head",
    "fixed_input_size": True,
    "input_size": (3, 518, 518),
    "interpolation": "bicubic",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}
_DEPTH, _HEAD_WIDTH, _EPSILON = 12, 64, 1e-6
_PUBLISHED_SIDE = 37  # patches
_BLOCK = "([1-9]|1[0-2])"
_SUMS = {"blend": "9+12", "norm": "12"}


def serves(name: str, patch_layers: Iterable[str] = ()) -> bool:
    """Say whether this network can give these layers. Those inside a block are left to timm's."""
    pattern = rf"blend|norm|blocks\.(\d|1[01])|{_BLOCK}(\+{_BLOCK})*"
    return name in _WIDTHS and all(re.fullmatch(pattern, layer) for layer in patch_layers)


def _blocks_of(layer: str) -> list[int]:
    """List the blocks, counted from 1, whose tokens make up a layer."""
    if layer.startswith("blocks."):
        return [int(layer.removeprefix("blocks.")) + 1]
    return [int(block) for block in _SUMS.get(layer, layer).split("+")]


def _apply(layer: nn.Linear, x: Tensor, int8: bool, **rounding: int) -> Tensor:
    return integers.linear(layer, x, **rounding) if int8 else layer(x)


class _Linear(kernels.FrozenLinear):
    def reset_parameters(self) -> None:
        """Draw no weights. Even on the meta device that costs a third of a second of imports."""


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.proj = _Linear(width, 3 * width), _Linear(width, width)

    def forward(self, x: Tensor, int8: bool) -> Tensor:
        qkv = _apply(self.qkv, x, int8).unflatten(2, (3, -1, _HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        return _apply(self.proj, kernels.attention(qkv).transpose(1, 2).flatten(2), int8)


class _MLP(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = _Linear(width, 4 * width), _Linear(4 * width, width)

    def forward(self, x: Tensor, int8: bool) -> Tensor:
        hidden = F.gelu(_apply(self.fc1, x, int8))
        return _apply(self.fc2, hidden, int8, zero=16)  # GELU hardly goes below 0


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.attn = nn.LayerNorm(width, _EPSILON), _Attention(width)
        self.ls1 = nn.ParameterDict({"gamma": torch.empty(width)})
        self.norm2, self.mlp = nn.LayerNorm(width, _EPSILON), _MLP(width)
        self.ls2 = nn.ParameterDict({"gamma": torch.empty(width)})

    def forward(self, x: Tensor, int8: bool, is_first: bool) -> Tensor:
        x = x.addcmul(self.attn(self.norm1(x), int8), self.ls1["gamma"])
        # One channel dwarfs the rest of the first MLP's input, so rounding would erase them.
        return x.addcmul(self.mlp(self.norm2(x), int8 and not is_first), self.ls2["gamma"])


class DINOv2(nn.Module):
    """The transformer, for images of any shape. It has no weights until they are assigned.

    A layer is named as in timm, or as a sum such as `6+12`: those blocks' tokens, each normalised.
    Earlier blocks still know a patch's texture, and later ones what it is part of.
    """

    feature_info = tuple({"module": f"blocks.{index}"} for index in range(_DEPTH))

    def __init__(self, name: str) -> None:
        super().__init__()
        width = _WIDTHS[name]
        with torch.device("meta"):
            self.cls_token = nn.Parameter(torch.empty(1, 1, width))
            self.pos_embed = nn.Parameter(torch.empty(1, 1 + _PUBLISHED_SIDE**2, width))
            filters = ("weight", torch.empty(width, 3, PATCH, PATCH)), ("bias", torch.empty(width))
            self.patch_embed = nn.ModuleDict({"proj": nn.ParameterDict(filters)})
            self.blocks = nn.Sequential(*(_Block(width) for _ in range(_DEPTH)))
            self.norm = nn.LayerNorm(width, _EPSILON)
        self.register_load_state_dict_pre_hook(_take_any_number_of_positions)

    def fill(self, published: Mapping[str, Tensor]) -> "DINOv2":
        """Take weights that were trained at any image size."""
        state = {key: value.to(torch.float32, copy=True) for key, value in published.items()}
        for unused in ("mask_token", "head.weight", "head.bias"):
            state.pop(unused, None)
        self.load_state_dict(state, assign=True)
        return self

    def forward(
        self,
        image: Tensor,
        layers: Sequence[str],
        chosen: Tensor | None = None,
        tiles: int = 1,
        thinning: int | None = 1,
        int8: bool = False,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the class token, and each layer's patch tokens in the order in which they arise.

        Only the `chosen` patches go through, in `tiles` runs that don't see each other. Past the
        last of the layers, one in `thinning` goes on to inform the class token. None stops there.
        """
        patches = self._embed(image, chosen).unflatten(1, (tiles, -1)).flatten(0, 1)
        first = (self.cls_token + self.pos_embed[:, :1]).expand(patches.shape[0], -1, -1)
        x, after = torch.cat([first, patches], dim=1), {}
        wanted = {block for layer in layers for block in _blocks_of(layer)}
        last = max(wanted, default=_DEPTH)
        for number, block in enumerate(self.blocks[: _DEPTH if thinning else last], 1):
            x = x[:, ::thinning] if number == last + 1 else x
            x = block(x, int8, number == 1)
            if number in wanted:
                after[number] = x[:, 1:].unflatten(0, (-1, tiles)).flatten(1, 2)

        def tokens(layer: str) -> Tensor:
            blocks = [after[block] for block in _blocks_of(layer)]
            if layer.startswith("blocks."):
                return blocks[0]
            return reduce(torch.add, (F.normalize(self.norm(x), dim=2) for x in blocks))

        order = sorted(layers, key=lambda n: (max(_blocks_of(n)), n[:6] != "blocks", n != "norm"))
        class_token = self.norm(x[:, 0]).unflatten(0, (-1, tiles)).mean(1)
        return class_token, {layer: tokens(layer) for layer in order}

    def _embed(self, image: Tensor, chosen: Tensor | None) -> Tensor:
        rows, columns = image.shape[2] // PATCH, image.shape[3] // PATCH
        positions = self._positions(rows, columns)
        cut = image[..., : rows * PATCH, : columns * PATCH].unflatten(3, (columns, PATCH))
        cut = cut.unflatten(2, (rows, PATCH)).permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        if chosen is not None:
            cut = cut.gather(1, chosen[..., None].expand(-1, -1, cut.shape[2]))
            positions = positions[chosen]
        projection = self.patch_embed["proj"]
        weight, bias = projection.get_parameter("weight"), projection.get_parameter("bias")
        # bfloat16 is coarser than 8-bit pixels, which would be the largest error in the scores.
        with torch.autocast(image.device.type, enabled=False):
            return kernels.linear(cut, weight.flatten(1), bias) + positions

    def _positions(self, rows: int, columns: int) -> Tensor:
        """Resize the position embeddings to a grid. That is slow, so the result is kept."""
        kept = {} if torch.compiler.is_exporting() else _POSITIONS.setdefault(self, {})
        if (rows, columns) not in kept:
            side = math.isqrt(self.pos_embed.shape[1] - 1)
            square = self.pos_embed[:, 1:].mT.unflatten(2, (side, side))
            kept[rows, columns] = resized(square, (rows, columns), "bicubic")[0].flatten(1).T
        return kept[rows, columns]


_POSITIONS: WeakKeyDictionary[DINOv2, dict[tuple[int, int], Tensor]] = WeakKeyDictionary()


def _take_any_number_of_positions(
    network: DINOv2, state: Mapping[str, Tensor], prefix: str, *_: object
) -> None:
    """Weights hold position embeddings for the image size that they were saved at."""
    if (given := state.get(f"{prefix}pos_embed")) is not None:
        shape = 1, given.shape[1], network.pos_embed.shape[2]
        network.pos_embed = nn.Parameter(torch.empty(shape, device="meta"), requires_grad=False)
