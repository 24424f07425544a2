"""Choose the device and the number format, and keep arithmetic repeatable."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch

from oneclass.errors import OneClassError
from oneclass.runtime import private_ops

Accelerator = Literal["auto", "cpu", "gpu", "cuda"]
Arithmetic = Literal["float32", "bfloat16", "int8"]
Precision = Literal["auto", "float32", "bfloat16", "int8"]


def pick_device(accelerator: Accelerator = "auto") -> torch.device:
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if accelerator in ("auto", "cpu"):
        return torch.device("cpu")
    raise OneClassError("PyTorch sees no GPU on this machine. Set trainer.accelerator=auto.")


class _ExactSettings:
    """PyTorch's process-wide settings for exact float32, held while any thread needs them."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._apply()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()

    def _apply(self) -> None:
        backends: Any = torch.backends
        cudnn, mkldnn = backends.cudnn, backends.mkldnn
        for name, value in (("enabled", True), ("deterministic", True), ("benchmark", False)):
            self._set(cudnn, name, value)
        # Parents come first, so a level that only inherits is not written to and goes on
        # inheriting. The older `allow_tf32` flags raise once a caller has used these.
        operators = backends.cuda.matmul, cudnn.conv, mkldnn.matmul, mkldnn.conv
        for level in (backends, cudnn, mkldnn, *operators):
            self._set(level, "fp32_precision", "ieee")

    def _set(self, owner: object, name: str, value: object) -> None:
        if (before := getattr(owner, name)) != value:
            setattr(owner, name, value)
            self._undo.callback(setattr, owner, name, before)


_EXACT = _ExactSettings()


@contextmanager
def repeatable() -> Iterator[None]:
    """Compute in full float32 and in a fixed order, whatever the caller has set.

    The caller's settings come back when the last thread leaves.
    """
    with _EXACT, torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


def uses_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for bfloat16. Emulating them is slow."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return private_ops.has_bfloat16_instructions()


def fastest_arithmetic(device: torch.device, int8: bool) -> Arithmetic:
    """Choose the number format for a trunk on this device, given whether it can run in `int8`."""
    if int8 and device.type == "cpu" and private_ops.has_int8():
        return "int8"
    return "bfloat16" if uses_bfloat16(device) else "float32"
