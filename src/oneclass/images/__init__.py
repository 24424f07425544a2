"""Where images come from, and the only code that decodes them."""

from oneclass.images.sources import bgr

__all__ = ["bgr"]
