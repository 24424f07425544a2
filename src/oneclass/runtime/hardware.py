"""Which device and number format are fastest here."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from oneclass.errors import OneClassError

Accelerator = Literal["auto", "cpu", "gpu", "cuda"]
Precision = Literal["auto", "float32", "bfloat16"]


def pick_device(accelerator: Accelerator = "auto") -> torch.device:
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if accelerator in ("auto", "cpu"):
        return torch.device("cpu")
    raise OneClassError("PyTorch sees no GPU on this machine. Set trainer.accelerator=auto.")


@contextmanager
def repeatable() -> Iterator[None]:
    """cuDNN's defaults sum in any order and round float32, as a caller's autocast would too."""
    with (
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield


def uses_bfloat16(device: torch.device, precision: Precision = "auto") -> bool:
    """By default only with instructions for it: emulated, it is slower than float32."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
