"""Pixels to named outputs: preprocessing, pretrained weights and the frozen trunk."""

from oneclass.backbones.backbone import Backbone, Spec
from oneclass.backbones.choices import Channels, ImageSize, pixels, pretrained

__all__ = ["Backbone", "Channels", "ImageSize", "Spec", "pixels", "pretrained"]
