"""Tell whether images have the shape of a detector's training images."""

from collections.abc import Sequence


def alike(size: Sequence[int], other: Sequence[int], leeway: float = 1.25) -> bool:
    """Say whether two sizes have the same aspect ratio, to within a factor."""
    return 1 / leeway <= size[0] * other[1] / (size[1] * other[0]) <= leeway


def mismatch(size: Sequence[int], usual: Sequence[int]) -> str:
    """Name both shapes."""
    return "it is {}×{} pixels, but the training images had the shape of {}×{}".format(
        *size, *usual
    )
