"""Images among the good ones that are too far from the rest to be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oneclass.runtime import progress

_NAMED = 50
_FEWEST = 8  # images, to say what is far on an unknown scale
_FAR = 7  # times the way from the median to the 80th percentile: 5.9 σ for a Gaussian
_FAR_IF_GAUSSIAN = 3.25  # above the median of a soft maximum: about 5 σ in one of its parts

ODD, RARE = "far outside the rest", "one of under five of its kind"


@dataclass(frozen=True)
class SetAside:
    """A training image that is in neither the model nor the threshold."""

    name: str
    reason: str


def remarks(set_aside: Sequence[SetAside], kept: int) -> list[str]:
    """Name the images that were set aside, and say what that means for the false-alarm rate."""
    if not set_aside:
        return []
    share, unnamed = len(set_aside) / (len(set_aside) + kept), len(set_aside) - _NAMED
    return [
        f"Set aside {len(set_aside)} image(s), which are in neither the model nor the threshold:",
        *(f"  {progress.printable(image.name)}: {image.reason}" for image in set_aside[:_NAMED]),
        *([f"  and {unnamed} more"] if unnamed > 0 else []),
        "The false-alarm rate excludes their like, which will be flagged. If they are good, that "
        f"adds about {share:.1%} to it: give them to --accept, or add more of their kind.",
    ]


def far_out(scores: np.ndarray, held_out: np.ndarray, gaussian: bool) -> np.ndarray:
    """Mark the scores that are far above those of held-out images, of which a fifth may be too.

    `gaussian` says that good images' scores have a known spread and short tails, as `auto`'s do.
    """
    median, high = np.quantile(held_out, [0.5, 0.8])
    if gaussian:
        # Good images reach further out by chance if there are many, or too few for a sure scale.
        return scores > median + _FAR_IF_GAUSSIAN + abs(np.log(len(held_out) / 30))
    return (scores > median + _FAR * (high - median)) & (high > median) & (len(held_out) >= _FEWEST)
