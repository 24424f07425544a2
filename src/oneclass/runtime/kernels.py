"""Faster matrix products, attention and convolutions for CPUs. The mathematics is unchanged."""

from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneclass.runtime import private_ops

# Where Toom-Cook evaluates its polynomials. Small values and their inverses round least.
_POINTS = (0, 1, -1, 2, -1 / 2, 1 / 2, -2, 4 / 3, -3 / 4)


def applies(x: Tensor) -> bool:
    """Whether this is plain float32 on a CPU. GPUs and exported graphs keep the stock operators."""
    stock = torch.is_autocast_enabled("cpu") or torch.compiler.is_exporting()
    return not stock and x.device.type == "cpu" and x.dtype == torch.float32


def _in_bfloat16(x: Tensor) -> bool:
    """Whether the trunk is running in bfloat16 on a CPU where oneDNN can too."""
    autocast = x.device.type == "cpu" and torch.is_autocast_enabled("cpu")
    return autocast and private_ops.has_linear(torch.bfloat16)


def _in_float32(x: Tensor) -> bool:
    """Whether this is plain float32 on a CPU where oneDNN can be used."""
    return applies(x) and private_ops.has_linear(torch.float32)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return private_ops.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        rows, x = grad.flatten(0, -2), x.flatten(0, -2)
        return (
            private_ops.linear(grad, weight.T) if for_x else None,
            rows.T @ x if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` through oneDNN. PyTorch's default, MKL, is half as fast on AMD processors."""
    if _in_float32(x):
        return _Linear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class FrozenLinear(nn.Linear):
    """A linear layer whose weights never change, so they are packed for oneDNN once."""

    def forward(self, x: Tensor) -> Tensor:
        if _in_bfloat16(x):
            x = x.bfloat16()
        elif not _in_float32(x):
            return super().forward(x)
        packed = _PACKED.setdefault(self, {})
        if x.dtype not in packed:
            packed[x.dtype] = private_ops.pack(self.weight.to(x.dtype))
        return private_ops.linear(x, packed[x.dtype], self.bias)


# Beside the layers and not in them, since a packed tensor can't be copied.
_PACKED: WeakKeyDictionary[FrozenLinear, dict[torch.dtype, Tensor]] = WeakKeyDictionary()


def attention(qkv: Tensor) -> Tensor:
    """Scaled dot-product attention on (3, batch, heads, tokens, width).

    Without AMX, PyTorch's fused kernel is no faster in bfloat16 than in float32. Plain products
    are, but they hold tokens² numbers at once.
    """
    if not _in_bfloat16(qkv) or private_ops.has_amx() or qkv.shape[3] > 2048:
        return F.scaled_dot_product_attention(*qkv)
    q, k, v = qkv.contiguous()
    # The softmax ignores what all keys share, and without it the logits are small and round less.
    k = (k - k.mean(2, keepdim=True)).mul_(k.shape[3] ** -0.5)
    return (q @ k.mT).softmax(3) @ v


@cache
def _transforms(tile: int, kernel: int, stride: int) -> tuple[Tensor, Tensor, Tensor]:
    """Matrices A, G, B such that A @ ((G @ w) * (B @ x)) is `tile` outputs of a 1-D convolution.

    A strided convolution is a sum of plain ones, each over every `stride`-th tap and input.
    """

    def powers(points: int, degree: int) -> Tensor:
        finite = [[p**i for i in range(degree)] for p in _POINTS[: points - 1]]
        return torch.tensor([*finite, [0] * (degree - 1) + [1]], dtype=torch.float64)

    with torch.inference_mode(False):  # these outlive the call, and training may use them next
        taps = torch.eye(kernel, dtype=torch.float64)
        inputs = torch.eye((tile - 1) * stride + kernel, dtype=torch.float64)
        a, g, b = [], [], []
        for phase in range(stride):
            size = len(taps[phase::stride])
            points = tile + size - 1
            a.append(powers(points, tile).T)
            g.append(powers(points, size) @ taps[phase::stride])
            b.append(powers(points, points).inverse().T @ inputs[phase::stride])
        return torch.cat(a, 1).float(), torch.cat(g).float(), torch.cat(b).float()


def _along_both_axes(matrix: Tensor, x: Tensor) -> Tensor:
    """Apply `matrix` to each of the first two axes of `x`."""
    out, size = matrix.shape
    half = (matrix @ x.reshape(size, -1)).view(out, size, -1)
    return torch.bmm(matrix.expand(out, -1, -1), half).view(out, out, *x.shape[2:])


def winograd_weights(weight: Tensor, tile: int, stride: int = 1) -> Tensor:
    """Transform a (kernel, kernel, in, out) weight for `winograd_conv`."""
    return _along_both_axes(_transforms(tile, len(weight), stride)[1], weight)


def winograd_conv(x: Tensor, weights: Tensor, tile: int, kernel: int, stride: int = 1) -> Tensor:
    """An unpadded convolution of a square (height, width, batch, channels) map.

    It takes a quarter of the multiplications for a 3×3 kernel in tiles of 4, and an eighth for
    CapsNet's 9×9 at stride 2 in tiles of 6 (Lavin and Gray, 2016).
    """
    a, _, b = _transforms(tile, kernel, stride)
    size = (len(x) - kernel) // stride + 1
    tiles, span, step = -(-size // tile), len(b), tile * stride
    batch, channels = x.shape[2:]
    if extra := (tiles - 1) * step + span - len(x):
        x = F.pad(x, (0, 0, 0, 0, 0, extra, 0, extra))
    if tiles > 1:
        x = x.unfold(0, span, step).unfold(1, span, step).permute(4, 5, 0, 1, 2, 3)
    products = torch.bmm(_along_both_axes(b, x).view(span**2, -1, channels), weights.flatten(0, 1))
    y = _along_both_axes(a, products.view(span, span, tiles, tiles, batch, -1))
    return y.permute(2, 0, 3, 1, 4, 5).reshape(tiles * tile, tiles * tile, batch, -1)[:size, :size]


class FrozenConv3x3(nn.Conv2d):
    """A padded 3×3 convolution whose weights never change, so they are transformed once."""

    transformed: Tensor | None = None

    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        shape = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
        plain = shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and conv.padding_mode == "zeros"
        return plain and conv.in_channels >= 128  # narrower, the transforms eat the gain

    def forward(self, x: Tensor) -> Tensor:
        if not applies(x) or x.shape[2] != x.shape[3]:
            return super().forward(x)
        if self.transformed is None:
            self.transformed = winograd_weights(self.weight.permute(2, 3, 1, 0), tile=4)
        pieces = []
        for piece in x.split(max(1, 2**20 // x[0].numel())):  # to stay within the CPU's cache
            padded = F.pad(piece.permute(2, 3, 0, 1), (0, 0, 0, 0, 1, 1, 1, 1))
            pieces.append(winograd_conv(padded, self.transformed, 4, 3).permute(2, 0, 1, 3))
        y = torch.cat(pieces)
        return (y if self.bias is None else y.add_(self.bias)).permute(0, 3, 1, 2)


def accelerate(frozen: nn.Module) -> None:
    """Switch a frozen network's layers to these kernels. Its state dict is unchanged."""
    for layer in frozen.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = FrozenLinear
        elif type(layer) is nn.Conv2d and FrozenConv3x3.suits(layer):
            layer.__class__ = FrozenConv3x3
