"""The undocumented PyTorch operators that speed up a CPU. No other module calls them.

Each is tried once, on first use. If a release lacks or has changed it, the stock operator is used.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear` with oneDNN, without a gradient. Ask `has_linear` first."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def pack(weight: Tensor) -> Tensor:
    """Put a weight into oneDNN's own memory order, for `linear`."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, 2048)


@cache
def has_linear(dtype: torch.dtype) -> bool:
    """Whether `linear` and `pack` give the right answer here in this number format."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False

    def is_right() -> bool:
        if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        weight = torch.arange(6, dtype=dtype, device="cpu").view(2, 3)
        x, bias = weight + 1, weight[:, 0].clone()
        with torch.no_grad():
            results = [linear(x, w, bias).tolist() for w in (weight, pack(weight))]
        return results == [[[8, 29], [17, 65]]] * 2

    return _holds(is_right)


def pack_int8(levels: Tensor) -> Tensor:
    """Put an int8 weight into oneDNN's own memory order, for `linear_int8`."""
    return torch.ops.onednn.qlinear_prepack(levels, [256, levels.shape[1]])


def linear_int8(x: Tensor, zero: int, packed: Tensor, steps: Tensor) -> Tensor:
    """Compute `F.linear(x - zero, levels) * steps` for uint8 `x`. Ask `has_int8` first."""
    no_offsets = torch.zeros(len(steps), dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        x, 1.0, zero, packed, steps, no_offsets, None, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def has_int8() -> bool:
    """Whether `linear_int8` gives the right answer here, for the largest operands too."""

    def is_right() -> bool:
        levels = torch.tensor([[63, 63], [-63, 1]], dtype=torch.int8)
        x = torch.tensor([[255, 255], [0, 9]], dtype=torch.uint8)
        found = linear_int8(x, 5, pack_int8(levels), torch.tensor([1.0, 2.0]))
        return found.tolist() == [[31500, -31000], [-63, 638]]

    return has_linear(torch.float32) and _holds(is_right)


@cache
def has_bfloat16_instructions() -> bool:
    return _holds(lambda: torch.cpu._is_avx512_bf16_supported())


@cache
def has_amx() -> bool:
    return _holds(lambda: torch.cpu._is_amx_tile_supported())


def _holds(check: Callable[[], bool]) -> bool:
    try:
        return bool(check())
    except (AttributeError, RuntimeError, TypeError):  # gone, or with another signature
        return False
