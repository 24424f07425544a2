"""Readers for the binary files of MNIST, Small NORB and CIFAR-10. None of them runs code."""

import gzip
import math
import pickle
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from oneclass.errors import OneClassError, first_line

MAX_BYTES = 4 * 2**30  # nine times the largest file of these datasets
_NORB_TYPES = {0x1E3D4C55: "u1", 0x1E3D4C54: "<i4"}


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # gzip, zlib, struct, tarfile and pickle each have their own kinds
        cut_short = isinstance(error, struct.error | EOFError | zlib.error)
        reason = "it is cut short or damaged" if cut_short else first_line(error)
        raise OneClassError(
            f"{path} is not a whole {kind} file: {reason}. Delete it and download it again."
        ) from error


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"  # browsers unpack these without renaming them
    return gzip.open(path) if packed else path.open("rb")


def read_idx(path: Path, ndim: int) -> np.ndarray:
    with reading(path, "IDX"), _open(path) as file:
        if file.read(4) != bytes([0, 0, 8, ndim]):
            raise ValueError("its magic number is wrong")
        return _body(file, struct.unpack(f">{ndim}I", file.read(4 * ndim)), "u1")


def read_norb(path: Path, ndim: int) -> np.ndarray:
    with reading(path, "NORB"), _open(path) as file:
        magic, stated = struct.unpack("<2I", file.read(8))
        if magic not in _NORB_TYPES or stated != ndim:
            raise ValueError("its magic number or its number of dimensions is wrong")
        sizes = max(3, ndim)
        return _body(
            file, struct.unpack(f"<{sizes}I", file.read(4 * sizes))[:ndim], _NORB_TYPES[magic]
        )


def _body(file: IO[bytes] | gzip.GzipFile, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not 0 < size <= MAX_BYTES:
        raise ValueError(f"its header claims {size:,} bytes")
    data = file.read(size + 1)
    if len(data) != size:
        held = "more" if len(data) > size else f"{len(data):,}"
        raise ValueError(f"its header claims {size:,} bytes and it holds {held}")
    return np.frombuffer(data, dtype).reshape(shape)


class _ArraysOnly(pickle.Unpickler):
    """CIFAR-10 is distributed as pickles. This builds NumPy arrays and refuses all else."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy._core", "numpy.core")
        allowed = {
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("numpy.core.numeric", "_frombuffer"): np.empty(0).__reduce_ex__(5)[0],
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("_codecs", "encode"): lambda text, encoding: text.encode("latin1"),
        }
        if (module, name) not in allowed:
            raise ValueError(f"it asks to run {module}.{name}")
        return allowed[module, name]


def read_cifar_batch(file: IO[bytes], binary: bool) -> tuple[np.ndarray, np.ndarray]:
    if binary:
        records = np.frombuffer(file.read(), "u1").reshape(-1, 1 + 3 * 32 * 32)
        data, labels = records[:, 1:], records[:, 0]
    else:
        batch = _ArraysOnly(file, encoding="latin1").load()
        batch = {key.decode() if isinstance(key, bytes) else key: v for key, v in batch.items()}
        data, labels = batch["data"], np.array(batch["labels"])
    return data.reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1), labels
