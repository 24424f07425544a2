"""Learn from normal images alone which new images don't belong."""

from typing import TYPE_CHECKING, Any

from oneclass.errors import OneClassError
from oneclass.plugins import load_plugin

if TYPE_CHECKING:
    from oneclass.detector import Detector
    from oneclass.images import bgr

__all__ = ["Detector", "OneClassError", "bgr", "load_plugin"]
__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `oneclass --help` doesn't wait for torch.
    if name == "Detector":
        from oneclass.detector import Detector

        return Detector
    if name == "bgr":
        from oneclass.images import bgr

        return bgr
    raise AttributeError(f"module 'oneclass' has no attribute {name!r}")
