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
