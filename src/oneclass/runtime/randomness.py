"""Share PyTorch's global random generator between threads.

Layers draw their first weights from it and accept no other, so threads have to take turns.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_TURN = threading.RLock()


@contextmanager
def exclusive(device: torch.device | None = None) -> Iterator[None]:
    """Hold the CPU's and the device's generators alone, and restore their states afterwards."""
    with _TURN, torch.random.fork_rng([device] if device and device.type == "cuda" else []):
        yield
