"""Settings of the whole process. The commands apply them; the Python API leaves its host alone."""

import atexit
import ctypes
import gc
import logging
import multiprocessing
import os
import platform
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@cache
def prepare() -> None:
    """Tune the allocator and the garbage collector, and quieten the libraries."""
    if _GLIBC:
        # By default each large tensor is mapped afresh and unmapped when freed, so every step
        # pays again for faulting its pages in. Keep freed memory and use it again, but for blocks
        # as large as VGG's fc6, which would leave holes of gigabytes. Older glibcs stop at 32 MB.
        for megabytes in (32, 256):
            _GLIBC.mallopt(_M_MMAP_THRESHOLD, megabytes * 2**20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        _GLIBC.mallopt(_M_ARENA_MAX, 1)  # other threads' arenas would ignore those settings
    if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):
        # Those that are mapped afresh then come in pages of 2 MB. PyTorch reads this only once.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Importing torch makes a million objects, and the collector would walk them over and over.
    gc.set_threshold(50_000, 20, 20)
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # DDP warns where no parameter is idle
    # We report damaged and oversized images ourselves, by name.
    warnings.filterwarnings("ignore", module="PIL")
    for name in ("tifffile", "fontTools", "huggingface_hub", "timm"):
        logging.getLogger(name).setLevel(logging.CRITICAL if name == "tifffile" else logging.ERROR)


def run_then_leave(command: Callable[[], None]) -> None:
    """Run the process's whole work. If it succeeds, spare the exit a second of freeing PyTorch.

    Threads are joined and exit handlers run as always: this one is registered first, so runs last.
    """
    succeeded = False

    @atexit.register
    def leave() -> None:
        if succeeded:
            logging.shutdown()
            with suppress(OSError):  # Python's own exit then reports it
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(0)

    command()
    succeeded = True


def release_memory() -> None:
    """Hand freed memory back. What one phase has left is in pieces too small for the next."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def exit_with_parent() -> None:
    """End this worker when its parent dies, so that it does not train on and hold the folder."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
