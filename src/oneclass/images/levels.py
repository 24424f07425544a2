"""Which values of a 16-bit or floating-point image are black and white."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

Span = tuple[float, float]


@dataclass(frozen=True)
class Levels:
    """Fixed once from the training images. Per image, a frame with failed lighting would pass.

    A span is None where training had no image of that kind.
    """

    integer: Span | None = None
    real: Span | None = None

    @classmethod
    def of(cls, arrays: Iterable[np.ndarray]) -> "Levels":
        """The usual range, of 1.0 or of 8, 10, 12... bits, that holds these deep images."""
        extremes: dict[bool, list[Span]] = {False: [], True: []}
        for array in arrays:
            low, high = float(array.min()), float(array.max())
            if array.dtype.kind == "u" and high > 0 and not (array % np.uint16(257)).any():
                high = max(high, 65535)  # 8 bits stretched to 16, however dark
            extremes[array.dtype.kind == "f"].append((low, high))
        return cls(
            _span(extremes[False], whites=[], slack=1) if extremes[False] else cls.integer,
            _span(extremes[True], whites=[1], slack=1.25) if extremes[True] else cls.real,
        )

    def to_bytes(self, array: np.ndarray) -> np.ndarray:
        low, high = float(array.min()), float(array.max())
        # Untrained, floats are 0 to 1. What overflows that is 0 to 255: a guess that only darkens.
        real = self.real or (0, 255 if high > 2 and low >= 0 else 1)
        # No camera gives int64. That is how NumPy holds bytes which it was handed as numbers.
        integer = self.integer or (0, 255 if array.dtype == np.int64 and high <= 255 else 65535)
        black, white = real if array.dtype.kind == "f" else integer
        width = white - black
        # Highlights may overshoot and are clipped. If most of it does, it is on another scale.
        if (low < black - width / 2 or high > white + width) and np.mean(
            (array < black) | (array > white)
        ) > 0.25:
            raise ValueError(
                f"its values run from {low:g} to {high:g}, but black is {black:g} and white is "
                f"{white:g} here; save it on the training images' scale"
            )
        scaled = (array.astype(np.float32) - black) * (255 / width)
        return scaled.round().clip(0, 255).astype(np.uint8)


def _span(extremes: list[Span], whites: list[int], slack: float) -> Span:
    lows, highs = np.array(extremes).T
    low, high = _bulk(-lows), _bulk(highs)
    whites = whites + [2**bits - 1 for bits in range(8, 33, 2)]
    white = next((w for w in whites if max(low, high) <= w * slack), max(low, high))
    return (-white if low > white / 20 else 0, white)


def _bulk(peaks: np.ndarray) -> float:
    """The highest peak but for the top twentieth: one stray file must not darken all the rest."""
    return float(np.quantile(peaks, 0.95, method="higher"))
