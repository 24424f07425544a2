"""Linear layers in 8-bit integers, which a CPU multiplies at least twice as fast as float32.

Sums of integers are exact. So oneDNN, ONNX and the stand-in for other hardware, which holds the
same integers in floats, all compute the same thing.
"""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneclass.runtime import private_ops

_WEIGHT_LEVELS = 63  # either side of 0; with more, AVX2's sum of two products could overflow
_TOP = 255


@dataclass(frozen=True)
class _Weights:
    """A layer's weights as int8, and what one step is worth in each row."""

    levels: Tensor
    steps: Tensor

    @classmethod
    def of(cls, weight: Tensor) -> "_Weights":
        steps = weight.abs().amax(1).clamp(min=1e-20) / _WEIGHT_LEVELS
        return cls((weight / steps[:, None]).round().to(torch.int8), steps)

    @cached_property
    def packed(self) -> Tensor:
        return private_ops.pack_int8(self.levels)

    def times(self, x: Tensor, zero: int) -> Tensor:
        """Multiply uint8 rows, in which the level `zero` stands for 0."""
        if torch.compiler.is_exporting():
            operands = x, self.levels.T, torch.tensor(zero, dtype=torch.uint8)
            shape = *x.shape[:-1], len(self.steps)
            sums = torch.onnx.ops.symbolic(
                "MatMulInteger", operands, dtype=torch.int32, shape=shape
            )
            return sums.float() * self.steps
        if x.device.type == "cpu" and private_ops.has_int8():
            return private_ops.linear_int8(x, zero, self.packed, self.steps)
        return F.linear(x.float() - zero, self.levels.float()) * self.steps


# Beside the layers and not in them, since a packed tensor can't be copied.
_WEIGHTS: WeakKeyDictionary[nn.Linear, _Weights] = WeakKeyDictionary()


def linear(layer: nn.Linear, x: Tensor, zero: int = 128) -> Tensor:
    """Apply a frozen layer, with each row of `x` rounded to 256 levels of its own.

    `zero` of those levels are for negative values. Run a layer once before exporting it.
    """
    if layer not in _WEIGHTS:
        _WEIGHTS[layer] = _Weights.of(layer.weight)
    above, below = x.amax(-1, keepdim=True) / (_TOP - zero), x.amin(-1, keepdim=True) / -zero
    step = above.maximum(below).clamp(min=1e-20)
    # A cast cuts the fraction off. By way of int16 it is four times as fast.
    levels = (x * step.reciprocal()).add_(zero + 0.5).to(torch.int16).to(torch.uint8)
    return layer.bias.addcmul(_WEIGHTS[layer].times(levels, zero), step)
