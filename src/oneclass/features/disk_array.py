"""Arrays that need not fit in memory."""

import math
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

_IN_MEMORY_BYTES = 2**27


class DiskArray:
    """Rows of one shape in a temporary file, written and read in any order.

    It is not mapped. Through a map, a full disk kills the process, and every row ever read stays
    in its memory.
    """

    def __init__(self, folder: Path, count: int) -> None:
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.shape: tuple[int, ...] = (count,)
        self._dtype: np.dtype[Any] = np.dtype(np.float32)

    def write(self, index: int, row: np.ndarray) -> None:
        self.shape, self._dtype = (self.shape[0], *row.shape), row.dtype
        self._file.seek(index * row.nbytes)
        rest = row.data.cast("B")
        while rest:  # a disk that fills up takes part of a row, and refuses the next try
            rest = rest[self._file.write(rest) :]

    def finished(self) -> "DiskArray | np.ndarray":
        """Return the rows in memory, where they are few enough."""
        if math.prod(self.shape) * self._dtype.itemsize > _IN_MEMORY_BYTES:
            return self
        return self._read(np.zeros(1, int), self.shape)[0]

    def __getitem__(self, index: np.ndarray | tuple[np.ndarray, ...]) -> np.ndarray:
        """As NumPy's indexing by one array of integers for each of the first axes."""
        index = index if isinstance(index, tuple) else (index,)
        places = np.ravel_multi_index(index, self.shape[: len(index)])
        return self._read(np.asarray(places), self.shape[len(index) :])

    def _read(self, places: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        items = np.zeros((len(places), *shape), self._dtype)
        for place, item in zip(places.tolist(), items, strict=True):
            self._file.seek(place * item.nbytes)
            self._file.readinto(item.data)
        return items
