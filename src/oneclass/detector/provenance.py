"""When, how and on what a detector was fitted. It holds no path and no file name."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from oneclass import __version__
from oneclass.images.sources import Source
from oneclass.runtime import files
from oneclass.runtime.hardware import Arithmetic


@dataclass(frozen=True)
class Provenance:
    """Facts about a fit, as JSON can hold them. None is unknown, as in a file of format 1."""

    precision: Arithmetic  # of the backbone when the threshold was calibrated
    fitted: str | None = None  # ISO 8601, in UTC
    version: str | None = None
    images: int | None = None
    accepted: int = 0
    defects: int = 0
    image_size: list[int] | None = None  # a typical training image's width and height
    one_shape: bool = False  # whether all had about that aspect ratio
    grey: bool = False
    dtype: str | None = None  # of a typical training image's pixels
    detail: str | None = None
    region: bool = False
    classes: list[str] | None = None  # a model's `label` is an index into these
    note: str = ""
    hashes: list[str] | None = field(default=None, repr=False)  # of the training images

    @classmethod
    def now(cls, training: Iterable[Source], **facts: Any) -> "Provenance":
        """Describe a fit that has just finished."""
        return cls(
            fitted=datetime.now(UTC).isoformat(timespec="seconds"),
            version=__version__,
            hashes=sorted(set(map(short_hash, training))),
            **facts,
        )


def short_hash(source: Source) -> str:
    """Hash an image's content to 48 bits, which is enough to know it again."""
    return files.fingerprint(source.digest)[:12]
