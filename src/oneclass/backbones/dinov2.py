"""DINOv2's vision transformer (Oquab et al., 2023), for inference. Its layers have timm's names.

Every other network comes from timm. This one is the default, and importing timm takes as long as
scoring fifty images with it. A test holds it against timm's.
"""

import math
import re
from collections.abc import Iterable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneclass.runtime import kernels

_WIDTHS = {"vit_small_patch14_dinov2.lvd142m": 384, "vit_base_patch14_dinov2.lvd142m": 768}
PUBLISHED = {
    "classifier": "head",
    "fixed_input_size": True,
    "input_size": (3, 518, 518),
    "interpolation": "bicubic",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}
_DEPTH, _PATCH, _HEAD_WIDTH, _EPSILON = 12, 14, 64, 1e-6
_MIDDLE = 9  # blocks before the patch tokens that `blend` adds to the last ones


def serves(name: str, patch_layers: Iterable[str] = ()) -> bool:
    """Layers inside a block are left to timm's network."""
    return name in _WIDTHS and all(re.fullmatch(r"blend|norm|blocks\.\d+", n) for n in patch_layers)


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(x).unflatten(2, (3, -1, _HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        return self.proj(kernels.attention(qkv).transpose(1, 2).flatten(2))


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.attn = nn.LayerNorm(width, _EPSILON), _Attention(width)
        self.ls1 = nn.ParameterDict({"gamma": torch.empty(width)})
        self.norm2, self.mlp = nn.LayerNorm(width, _EPSILON), nn.Sequential()
        self.mlp.fc1, self.mlp.act = nn.Linear(width, 4 * width), nn.GELU()
        self.mlp.fc2 = nn.Linear(4 * width, width)
        self.ls2 = nn.ParameterDict({"gamma": torch.empty(width)})

    def forward(self, x: Tensor) -> Tensor:
        x = x.addcmul(self.attn(self.norm1(x)), self.ls1["gamma"])
        return x.addcmul(self.mlp(self.norm2(x)), self.ls2["gamma"])


class DINOv2(nn.Module):
    """Gives the class token. It has no weights until a state dict is assigned to it.

    The layer `blend` is our own: the ninth block's tokens, which still know a patch's texture,
    added to the last block's, which know what it is part of.
    """

    num_prefix_tokens = 1
    feature_info = tuple({"module": f"blocks.{index}"} for index in range(_DEPTH))

    def __init__(self, name: str, image_size: int) -> None:
        super().__init__()
        width, self.side = _WIDTHS[name], max(image_size // _PATCH, 1)
        with torch.device("meta"):
            self.cls_token = nn.Parameter(torch.empty(1, 1, width))
            self.pos_embed = nn.Parameter(torch.empty(1, 1 + self.side**2, width))
            self.patch_embed = nn.Sequential()
            self.patch_embed.proj = nn.Conv2d(3, width, _PATCH, _PATCH)
            self.blocks = nn.Sequential(*(_Block(width) for _ in range(_DEPTH)))
            self.norm = nn.LayerNorm(width, _EPSILON)
        self.blend = nn.Identity()

    def fill(self, published: Mapping[str, Tensor]) -> "DINOv2":
        """Take weights that were trained at any image size."""
        state = {key: value.to(torch.float32, copy=True) for key, value in published.items()}
        for unused in ("mask_token", "head.weight", "head.bias"):
            state.pop(unused, None)
        first, grid = state["pos_embed"][:, :1], state["pos_embed"][:, 1:]
        if (side := math.isqrt(grid.shape[1])) != self.side:
            grid = grid.unflatten(1, (side, side)).permute(0, 3, 1, 2)
            grid = F.interpolate(grid, self.side, mode="bicubic", antialias=True)
            state["pos_embed"] = torch.cat([first, grid.flatten(2).mT], dim=1)
        self.load_state_dict(state, assign=True)
        return self

    def forward(self, image: Tensor) -> Tensor:
        # bfloat16 is coarser than 8-bit pixels, which would be the largest error in the scores.
        with torch.autocast(image.device.type, enabled=False):
            patches = self.patch_embed(image).flatten(2).mT
        x = torch.cat([self.cls_token.expand(patches.shape[0], -1, -1), patches], dim=1)
        middle = self.blocks[:_MIDDLE](x + self.pos_embed)
        last = self.norm(self.blocks[_MIDDLE:](middle))
        # Not by calling `norm`, whose hook must see the last tokens alone.
        self.blend(F.normalize(self.norm.forward(middle), dim=2) + F.normalize(last, dim=2))
        return last[:, 0]
