"""Pixels to named outputs: preprocessing, pretrained weights and the frozen trunk."""

from oneclass.backbones.backbone import Backbone, Channels, ImageSize, Spec, pixels, pretrained

__all__ = ["Backbone", "Channels", "ImageSize", "Spec", "pixels", "pretrained"]
