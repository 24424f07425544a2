"""A backbone's outputs for many images: computing, caching and holding them."""

from oneclass.features.extraction import Extractor, Features

__all__ = ["Extractor", "Features"]
