"""A threshold from the scores of normal images that the model did not fit."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from numbers import Real

import numpy as np

from oneclass.errors import OneClassError


def _exact(rate: float) -> Fraction:
    return Fraction(rate).limit_denominator(10**9)  # 20 × 0.05 must be 1, not a hair off it


def images_needed(rate: float) -> int:
    return math.ceil(1 / _exact(rate)) - 1


def check_rate(rate: float) -> None:
    if not (isinstance(rate, Real) and 1e-9 <= rate < 1):
        raise OneClassError(
            f"The false-alarm rate must lie between 0 and 1, not {rate!r}. For 5%, give 0.05."
        )


def check_recall(recall: float, images: int) -> None:
    """Refuse a recall that is no share, or that so few bad images can't vouch for."""
    if not (isinstance(recall, Real) and 0 < recall <= 1):
        raise OneClassError(
            f"The recall must lie between 0 and 1, not {recall!r}. For 90%, give 0.9."
        )
    if recall < 1 and images < (needed := images_needed(max(1 - recall, 1e-9))):
        raise OneClassError(
            f"{images} bad image(s) support a recall of up to {images / (images + 1):.1%}, not "
            f"{100 * recall:g}%, which needs {needed}. Add some, or give 1 to catch all of these."
        )


@dataclass(frozen=True)
class Calibration:
    """A threshold, and the held-out good images' scores that give it a false-alarm rate.

    A new good image is as likely to take any rank among these scores as any other.
    """

    scores: np.ndarray  # ascending
    asked_rate: float
    peaks: np.ndarray | None = None  # of the same images' heat maps; only quantiles are used
    set_threshold: float | None = None  # takes the place of the rate asked for
    from_copies: bool = False  # of a single image, whose scores say nothing about the rate

    @property
    def false_alarm_rate(self) -> float:
        """The share of good images that are flagged on average, at most."""
        if self.from_copies:
            return 1.0
        if self.set_threshold is None:
            return max(self.asked_rate, 1 / (len(self.scores) + 1))
        return (self._flagged + 1) / (len(self.scores) + 1)

    @cached_property
    def threshold(self) -> float:
        if self.set_threshold is not None:
            return self.set_threshold
        rank = math.ceil((len(self.scores) + 1) * (1 - _exact(self.asked_rate)))
        return float(self.scores[min(rank, len(self.scores)) - 1])

    @cached_property
    def _flagged(self) -> int:
        return int((self.scores > np.float64(self.threshold)).sum())

    @cached_property
    def pixel_threshold(self) -> float | None:
        """The heat that good images' maps pass as rarely as their scores pass the threshold."""
        if self.peaks is None:
            return None
        level = np.interp(self.threshold, self.scores, np.linspace(0, 1, len(self.scores)))
        return float(np.quantile(self.peaks, level))

    @property
    def heat_range(self) -> tuple[float, float] | None:
        """A colour scale: from below a typical good image's peak to well past nearly all."""
        if self.peaks is None:
            return None
        low, high = np.quantile(self.peaks, [0.5, 0.9])
        return float(low - 0.2 * abs(low)), float(high + 0.5 * abs(high) + 1e-6)

    def at_rate(self, rate: float) -> "Calibration":
        """Move the threshold to another false-alarm rate."""
        check_rate(rate)
        return replace(self, asked_rate=float(rate), set_threshold=None)

    def at_value(self, value: float) -> "Calibration":
        """Move the threshold to a score."""
        if not (isinstance(value, Real) and abs(value) < 1e38):  # ONNX holds it as float32
            raise OneClassError(f"The threshold must be a finite number, not {value!r}.")
        return replace(self, set_threshold=float(value))

    def at_recall(self, recall: float, bad_scores: np.ndarray) -> "Calibration":
        """Move the threshold to catch this share of new images like the bad ones, on average.

        A recall of 1 catches all of those given.
        """
        check_recall(recall, len(bad_scores))
        rank = max(math.floor((len(bad_scores) + 1) * (1 - _exact(recall))), 1)
        faintest = float(np.sort(bad_scores)[min(rank, len(bad_scores)) - 1])
        if faintest <= self.scores[0]:
            raise OneClassError(
                f"A recall of {100 * recall:g}% would flag every good image: some bad ones score "
                "below them all. Ask for less, or fit a detector that sees these defects."
            )
        # Half-way down to the next score, so that rounding can't lose the faintest one.
        known = np.r_[self.scores, bad_scores].astype(np.float64)
        return self.at_value((faintest + known[known < faintest].max()) / 2)

    def __str__(self) -> str:
        start, rate = f"The threshold, {self.threshold:.4f},", self.false_alarm_rate
        count = len(self.scores)
        if self.from_copies:
            return (
                f"{start} rests on one image and on turned and shifted copies of it, not on other "
                "good parts. Its false-alarm rate is unknown, and probably high."
            )
        if self.threshold > float(self.scores[-1]):
            return (
                f"{start} flags at most {rate:.1%} of good images. It lies above all {count} "
                "calibration scores, which can't show how much lower the rate is."
            )
        if self.threshold < float(self.scores[0]):
            return f"{start} flags nearly all good images: it is below every calibration score."
        roughly = "about" if self.set_threshold is None else "up to"
        return f"{start} flags {roughly} {rate:.1%} of good images."

    def shortfall(self) -> str | None:
        """What to tell the user, if the rate asked for is out of reach."""
        needed = images_needed(self.asked_rate)
        if self.from_copies and self.set_threshold is None:
            return f"One image supports no false-alarm rate. Add good images: it takes {needed}."
        if self.set_threshold is not None or len(self.scores) >= needed:
            return None
        return (
            f"{len(self.scores)} calibration images support a false-alarm rate of "
            f"{self.false_alarm_rate:.1%}, not {100 * self.asked_rate:g}%, which needs {needed}. "
            "Add good images and fit again."
        )

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        """The share of good images that score at least as high.

        A set threshold may lie between two calibration scores. What passes it there is rounded up,
        so that a normal image's p-value always exceeds an anomalous one's.
        """
        scores, count = np.asarray(scores, np.float64), len(self.scores)
        higher = count - np.searchsorted(self.scores, scores, side="left")
        least = np.where(scores <= self.threshold, min(self._flagged + 1, count), 0)
        return (1 + np.maximum(higher, least)) / (count + 1)
