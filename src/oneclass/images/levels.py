"""Which values of a 16-bit or floating-point image are black and white."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

Span = tuple[float, float]
WHITES = tuple(2**bits - 1 for bits in range(8, 33, 2))  # of the usual bit depths
_HEADROOM = 0.25  # of the training images' band, on either side of it


class Extent(NamedTuple):
    """The range of one deep image's values."""

    least: float
    most: float
    low: float  # these two leave out dead and hot pixels
    high: float
    step: float  # the smallest difference between two values
    real: bool
    colour: bool

    @classmethod
    def of(cls, array: np.ndarray) -> "Extent":
        stride = max(round((array.size / 2**16) ** 0.5), 1)
        sample = np.sort(array[::stride, ::stride], axis=None).astype(float)
        low, high = sample[len(sample) // 200], sample[-1 - len(sample) // 200]
        if min(array.shape[:2]) >= 32:
            # A spot that fills a block of 3 x 3 pixels is real, however small its share.
            height, width = (side // 3 * 3 for side in array.shape[:2])
            shifts = [array[y:height:3, x:width:3] for y in range(3) for x in range(3)]
            low = min(low, reduce(np.maximum, shifts).min())
            high = max(high, reduce(np.minimum, shifts).max())
        steps = np.diff(sample)
        step = steps[steps > 0].min(initial=np.inf)
        least, most = float(array.min()), float(array.max())
        if array.dtype.kind == "u" and most > 0 and not (sample % 257).any():
            most = max(most, 65535)  # 8 bits stretched to 16, however dark
        real, colour = array.dtype.kind == "f", array.ndim == 3
        return cls(least, most, float(low), float(high), float(step), real, colour)


@dataclass(frozen=True)
class Levels:
    """Black and white for deep images, as a span for integers and one for floats.

    They are fixed once from the training images: scaled by itself, a frame with failed lighting
    would pass. A span is None where training had no image of that kind.
    """

    integer: Span | None = None
    real: Span | None = None

    @classmethod
    def of(cls, extents: Iterable[Extent]) -> "Levels":
        """Choose the levels that suit training images of these extents."""
        extents = list(extents)
        integer, real = ([e for e in extents if e.real == kind] for kind in (False, True))
        return cls(_span(integer) if integer else None, _span(real) if real else None)

    def to_bytes(self, array: np.ndarray, declared: Span | None = None) -> np.ndarray:
        """Scale a deep image to 8 bits. `declared` is the range that its file states, if any."""
        low, high = float(array.min()), float(array.max())
        black, white = self._span_for(array.dtype, low, high, declared)
        width = white - black
        offset, gain = scaling((black, white))
        scaled, outside = np.empty(array.shape, np.uint8), 0
        rows = max(2**20 // array[0].size, 1)  # at a time, so that no large copy is made
        for top in range(0, len(array), rows):
            part = array[top : top + rows]
            outside += int(np.count_nonzero((part < black) | (part > white)))
            part = (part.astype(offset.dtype) - offset) * gain
            scaled[top : top + rows] = part.round().clip(0, 255)
        # Highlights may overshoot and are clipped. If much of it does, it is on another scale.
        if (low < black - width / 2 or high > white + width) and outside > array.size / 4:
            raise ValueError(
                f"its values run from {low:g} to {high:g}, but black is {black:g} and white is "
                f"{white:g} here; check the camera, or save it on the training images' scale"
            )
        return scaled

    def _span_for(self, dtype: np.dtype, low: float, high: float, declared: Span | None) -> Span:
        if dtype.kind == "f":
            # Untrained, floats are 0 to 1. What overflows that is 0 to 255: a guess that darkens.
            return self.real or (0, 255 if high > 2 and low >= 0 else 1)
        if declared and (
            self.integer is None or (self.integer[1] in WHITES and self.integer[1] > declared[1])
        ):
            return declared  # training had no deep images, or those of a range that holds this one
        # No camera gives int64. That is how NumPy holds bytes which it was handed as numbers.
        return self.integer or (0, 255 if dtype == np.int64 and high <= 255 else 65535)


def scaling(span: Span) -> tuple[np.floating, np.floating]:
    """Return the offset and the gain that take a span to 0 to 255, in the type to compute in."""
    black, white = span
    # float32 would round away a narrow band that lies far from zero.
    precision = np.float64 if abs(black) > white - black else np.float32
    return precision(black), precision(255 / (white - black))


def _span(extents: list[Extent]) -> Span:
    """Return the usual range for pictures, and for measurements their band with headroom.

    On the usual range, a picture is the same at any bit depth. But thermal counts or heights fill
    only a sliver of it, or end so near its edge that a hot spot would be clipped away.
    """
    real = extents[0].real
    least, most = _covering([(e.least, e.most) for e in extents])
    black, white = _usual_range(least, most, real)
    low, high = _covering([(e.low, e.high) for e in extents])
    if low == high or np.median([e.step for e in extents]) >= (white - black) / 257:
        return black, white  # 8 bits in a deeper type, so there is no detail to gain

    black, white = _usual_range(low, high, real)
    band, room = high - low, _HEADROOM * (high - low)
    if np.mean([e.colour for e in extents]) > 0.5:
        is_picture = band >= (white - black) / 8
    else:
        # An end needs no room where the sensor or the type saturates.
        unsigned = not real and least >= 0
        dark_end = unsigned or least == black or low - room / 2 >= black
        bright_end = white == 65535 or abs(most / white - 1) < 1e-4 or high + room / 2 <= white
        is_picture = band >= (white - black) / 3 and dark_end and bright_end
    if is_picture:
        return black, white
    return (low - room if real or low < 0 else max(low - room, 0)), high + room


def _usual_range(low: float, high: float, real: bool) -> Span:
    """Return the range of 1.0, or of 8, 10, 12... bits, that holds these values."""
    peak, slack = max(-low, high), 1.25 if real else 1  # resampled floats overshoot
    white = next((w for w in ((1, *WHITES) if real else WHITES) if peak <= w * slack), peak)
    return (-white if -low > white / 20 else 0, white)


def _covering(spans: list[Span]) -> Span:
    """Return the span that covers all these but a few far-off ones, which stray files have."""
    lows, highs = np.array(spans).T
    strays = max(len(spans) // 20, 1) if len(spans) > 2 else 0
    low, high = np.sort(lows)[strays], np.sort(highs)[-1 - strays]
    near = (lows >= 2 * low - high) & (highs <= 2 * high - low)
    return float(lows[near].min()), float(highs[near].max())
