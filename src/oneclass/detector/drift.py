"""Notice when the recent frames, as a whole, no longer look like the training images.

Each frame's measures are ranked among those of its product's training images. Unchanged frames
rank in the middle on average, and a few defects can move that average but little, however odd
they are. This is Mann and Whitney's test over a moving window.
"""

import math
import threading
from collections import deque
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from oneclass.features import appearance

Kind = Literal["darker", "brighter", "blurred", "shifted", "otherwise"]

FEWEST_IMAGES = 20  # to train on
WINDOW = 30  # frames
_FEWEST_FRAMES = 20
_SIGMAS = 3.75
_NEARLY_ALL = 0.48  # a mean rank this far from the middle is drift, however little is known
_HINT = 0.6  # of the evidence for a notice: enough to name the drift, and to keep the notice up

_MEASURES = (*appearance.NAMES, "score")
# Smaller changes never count, however steady the training images were. The score's is their spread.
_TOLERANCES = {"mean": 0.05, "highlights": 0.05, "grain": 0.08, "edges": 0.08, "contrast": 0.12}
_TOLERANCES |= {"red": 0.03, "blue": 0.03, "across": 0.01, "down": 0.01}
_LOWER, _HIGHER, _EITHER = (0,), (1,), (0, 1)
_LOCK = threading.Lock()  # one for all monitors, so that a detector can still be copied


class _Sign(NamedTuple):
    kind: Kind
    measures: tuple[str, ...]
    directions: tuple[int, ...]
    words: str
    check: str


_SIGNS = (
    _Sign("darker", ("mean", "highlights"), _LOWER, "darker", "the lighting"),
    _Sign("brighter", ("mean", "highlights"), _HIGHER, "brighter", "the lighting"),
    _Sign("blurred", ("grain", "edges"), _LOWER, "blurred", "the focus"),
    _Sign("shifted", ("across", "down"), _EITHER, "shifted", "the camera's mount"),
    _Sign("otherwise", ("red", "blue"), _EITHER, "different in colour", "the white balance"),
    _Sign("otherwise", ("grain", "edges"), _HIGHER, "noisier or sharper", "the camera"),
    _Sign("otherwise", ("contrast",), _EITHER, "different in contrast", "the lighting"),
    _Sign("otherwise", ("score",), _HIGHER, "scoring higher", "the parts"),
)


@dataclass(frozen=True)
class Drift:
    """A notice that the recent frames have moved, and how."""

    kinds: tuple[Kind, ...]
    frame: int  # at which the drift began to show, counted from 1
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Reference:
    """The training images' `appearance` and products: a few numbers each, and no picture."""

    appearance: np.ndarray
    product: np.ndarray


def why_off(reference: Reference | None) -> str | None:
    """Say why drift can't be checked against this reference, if it can't."""
    if reference is None:
        return "this detector's file has no reference for it; fit again to get one"
    if (count := len(reference.product)) < FEWEST_IMAGES:
        return f"it needs {FEWEST_IMAGES} different good images, and was fitted on {count}"
    return None


class _Frame(NamedTuple):
    ranks: np.ndarray  # (measures,): the share of training images below it
    beyond: np.ndarray  # (2, measures): the share that it is clearly lower than, and higher than
    product: int


class Monitor:
    """Watches one stream of frames for drift. Threads may share it.

    `current` is the notice that stands, `notices` counts all so far, and `off` says why nothing is
    checked, if so.
    """

    def __init__(self, reference: Reference | None, good_scores: np.ndarray) -> None:
        self.off = why_off(reference)
        self._usual: dict[int, np.ndarray] = {}
        if reference and not self.off:
            products = np.unique(reference.product).tolist()
            self._usual = {p: reference.appearance[reference.product == p] for p in products}
        self._good_scores = good_scores
        spread = np.subtract(*np.quantile(good_scores, [0.84, 0.16])) / 2
        self._tolerances = np.array([*(_TOLERANCES[name] for name in appearance.NAMES), spread])
        self.reset()

    def reset(self) -> None:
        """Forget all frames, as when another stream begins."""
        with _LOCK:
            self.current: Drift | None = None
            self.frames = self.notices = 0
            self._signs: list[_Sign] = []
            self._recent: deque[_Frame] = deque(maxlen=WINDOW)

    def observe(self, measured: np.ndarray, product: int, score: float) -> Drift | None:
        """Take the next frame's appearance, product and score. Return a notice if it is new."""
        if product not in self._usual:
            return None
        frame = self._ranked(measured, product, score)
        with _LOCK:
            self.frames += 1
            self._recent.append(frame)
            if len(self._recent) < _FEWEST_FRAMES:
                return None
            before, self._signs = self.current, _standing(self._signs, self._evidence())
            since = before.frame if before else self.frames
            self.current = now = _notice(self._signs, since) if self._signs else None
            if not now or (before and set(now.kinds) <= set(before.kinds)):
                return None
            self.notices += 1
            return now

    def summary(self) -> str:
        """Say in a sentence what the check has found so far."""
        if self.off:
            return f"The drift check is off: {self.off}."
        if self.frames < _FEWEST_FRAMES:
            return f"Drift is checked from {_FEWEST_FRAMES} frames on."
        if self.current:
            return self.current.message
        return f"{self.notices} drift notice(s), now over." if self.notices else "No drift."

    def _ranked(self, measured: np.ndarray, product: int, score: float) -> _Frame:
        usual = [*self._usual[product].T, self._good_scores]
        shares = [
            [np.mean(own < value), np.mean(own > value + slack), np.mean(own < value - slack)]
            for own, value, slack in zip(usual, [*measured, score], self._tolerances, strict=True)
        ]
        ranks, *beyond = np.transpose(shares)
        return _Frame(ranks, np.array(beyond), product)

    def _evidence(self) -> dict[_Sign, float]:
        """Weigh each sign in the recent frames, so that 1 deserves a notice."""
        ranks, beyond, products = map(np.array, zip(*self._recent, strict=True))
        # Chance moves the mean rank through the training images, too.
        variance = 1 / _independent_frames(ranks) + sum(
            np.mean(products == product) ** 2 / len(self._usual[product])
            for product in np.unique(products)
        )
        needed = min(_SIGMAS * math.sqrt(variance / 12), _NEARLY_ALL)
        found = dict(zip(_MEASURES, (beyond.mean(0).T - 0.5) / needed, strict=True))
        return {
            sign: max(found[name][way] for name in sign.measures for way in sign.directions)
            for sign in _SIGNS
        }


def _independent_frames(ranks: np.ndarray) -> float:
    """Estimate how many independent parts these frames are worth.

    Parts of one batch are alike, and a stopped line repeats a single one.
    """
    steps = np.abs(np.diff(ranks, axis=0)).sum(0)  # a third each, between independent ranks
    typical = np.median(steps[steps > 0]) if steps.any() else 0  # grey images' colour never moves
    return min(1 + 3 * float(typical), len(np.unique(ranks, axis=0)))


def _standing(before: list[_Sign], evidence: dict[_Sign, float]) -> list[_Sign]:
    """Choose the signs to report. Each stays until it fades, so that notices don't flicker."""
    found = [sign for sign in _SIGNS if evidence[sign] >= (_HINT if sign in before else 1)]
    hinted = [sign for sign in _SIGNS if found and evidence[sign] >= _HINT]
    # Blur raises the scores too, and may show there first. The cause says more than the effect.
    causes = [[sign for sign in signs if sign.kind != "otherwise"] for signs in (found, hinted)]
    return causes[0] or causes[1] or found


def _notice(signs: list[_Sign], frame: int) -> Drift:
    how = " and ".join(sign.words for sign in signs)
    check = " and ".join(dict.fromkeys(sign.check for sign in signs))
    message = (
        f"Drift since frame {frame}: the recent frames are {how}, unlike the training images. "
        f"The false-alarm rate may not hold. Check {check}, or fit again."
    )
    return Drift(tuple(dict.fromkeys(sign.kind for sign in signs)), frame, message)
