"""Tell whether images have the shape of a detector's training images."""

from collections.abc import Sequence

_LEEWAY = 1.25


def alike(size: Sequence[int], other: Sequence[int], leeway: float = _LEEWAY) -> bool:
    """Say whether two sizes have the same aspect ratio, to within a factor."""
    return 1 / leeway <= size[0] * other[1] / (size[1] * other[0]) <= leeway


def aspects(usual: Sequence[int]) -> tuple[float, float]:
    """Return the least and the greatest ratio of width to height that is like this size's."""
    return usual[0] / (usual[1] * _LEEWAY), usual[0] * _LEEWAY / usual[1]


def mismatch(size: Sequence[int], usual: Sequence[int]) -> str:
    """Name both shapes."""
    return "it is {}×{} pixels, but the training images had the shape of {}×{}".format(
        *size, *usual
    )
