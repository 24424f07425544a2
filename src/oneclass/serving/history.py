"""What the page shows: the latest verdicts, and the alarm rate over time. All of it is bounded."""

import io
import secrets
import time
from collections import Counter, deque
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from oneclass.detector import Verdict
from oneclass.detector.calibration import Calibration
from oneclass.detector.verdict import record
from oneclass.reporting import pictures, rows

_SHOWN = 12  # verdicts, and as many alarms
_PICTURE_PIXELS = 400**2
_BARS = 60
_STEPS = 5, 15, 60, 300, 900, 1800  # seconds in a bar; the longest shows 30 hours


@dataclass
class Entry:
    """A verdict with the pixels that the model saw. It is drawn only if someone looks."""

    id: str
    time: float
    verdict: Verdict
    pixels: np.ndarray
    calibration: Calibration

    @cached_property
    def jpeg(self) -> bytes:
        """The picture under its heat map, in the original's shape."""
        width, height = self.verdict.size
        size = pictures.within((64 * width, 64 * height), _PICTURE_PIXELS)  # small ones grow
        image = Image.fromarray(self.pixels if self.pixels.shape[2] == 3 else self.pixels[..., 0])
        image, buffer = image.resize(size), io.BytesIO()
        if self.verdict.heatmap is not None:
            image = pictures.overlay(image, self.verdict, self.calibration)
        image.save(buffer, "JPEG", quality=90)
        return buffer.getvalue()

    def described(self) -> dict[str, Any]:
        """Give the record, and what the page says beside it."""
        values = record(self.verdict)
        return values | {"id": self.id, "time": self.time, "remarks": rows.remarks(values)}


class History:
    """Keeps the latest verdicts and alarms, and counts of the rest. Only the event loop uses it."""

    def __init__(self, calibration: Calibration) -> None:
        self._calibration = calibration
        self._latest: deque[Entry] = deque(maxlen=_SHOWN)
        self._alarms: deque[Entry] = deque(maxlen=_SHOWN)
        self._totals: Counter[str] = Counter(frames=0, alarms=0)
        # For each step, the latest bars that have frames: [start, frames, alarms].
        self._bars: dict[int, deque[list[int]]] = {step: deque(maxlen=_BARS) for step in _STEPS}
        self._started = time.time()

    def add(self, verdict: Verdict, pixels: np.ndarray) -> None:
        entry = Entry(secrets.token_hex(8), time.time(), verdict, pixels, self._calibration)
        self._latest.appendleft(entry)
        if verdict.anomalous:
            self._alarms.appendleft(entry)
        self._totals.update(frames=1, alarms=int(verdict.anomalous))
        for step, bars in self._bars.items():
            start = int(entry.time // step * step)
            if not bars or bars[-1][0] != start:
                bars.append([start, 0, 0])
            bars[-1][1] += 1
            bars[-1][2] += verdict.anomalous

    def find(self, id: str) -> Entry | None:
        return next((entry for entry in (*self._latest, *self._alarms) if entry.id == id), None)

    def described(self) -> dict[str, Any]:
        """Give all that the page shows, with bars as fine as the time since the start allows."""
        now = time.time()
        step = next((s for s in _STEPS if now - self._started < s * (_BARS - 1)), _STEPS[-1])
        end = int(now // step + 1) * step
        start = end - step * _BARS
        bars = [bar for bar in self._bars[step] if bar[0] >= start]
        return {
            "totals": dict(self._totals),
            "false_alarm_rate": self._calibration.false_alarm_rate,
            "threshold": self._calibration.threshold,
            "rate": {"start": start, "end": end, "step": step, "bars": bars},
            "latest": [entry.described() for entry in self._latest],
            "alarms": [entry.described() for entry in self._alarms],
        }
