"""The base class of methods that read the raw feature maps of a backbone's layers."""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field

from oneclass import config
from oneclass.backbones import Backbone, maps
from oneclass.backbones.maps import Layer
from oneclass.errors import OneClassError
from oneclass.methods.base import Method


class LayeredMethod(Method):
    """Reads one feature map for each of `layers`. If they are None, the backbone decides them."""

    layers: Annotated[tuple[Layer, ...], Field(min_length=1)] | None

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(maps.output_name, self.layers or ())))

    def default_layers(self, backbone: Backbone) -> Sequence[Layer]:
        return backbone.spec.patch_layers

    def backbone_from(self, composed: config.Config) -> Backbone:
        """Build the backbone, and settle which of its layers are read."""
        backbone = super().backbone_from(composed)
        self.layers = self.layers or tuple(self.default_layers(backbone))
        if backbone.network is None or not self.layers:
            raise OneClassError(
                f"The backbone {backbone.spec.name} has no patch features. Leave the backbone at "
                "its default, or name a network's layers in method.layers."
            )
        for output in self.reads:
            maps.check(backbone.network, backbone.spec.name, output, "method.layers")
        if composed["method"].get("layers"):
            self._try_out(backbone)
        return backbone.with_spec(interpolation="bilinear")  # as these methods' authors resize

    def _try_out(self, backbone: Backbone) -> None:
        try:
            backbone(torch.zeros(1, 3, *backbone.spec.input_size), self.reads)
        except (RuntimeError, KeyError, AttributeError) as error:
            raise OneClassError(
                f"Not all of method.layers give a feature map in {backbone.spec.name}. "
                "Name whole stages or blocks, such as layer2 or blocks.5."
            ) from error


def stages_of(backbone: Backbone) -> list[tuple[str, int | None]]:
    """List a network's stages, each with its stride in pixels where that is known."""
    stages = getattr(backbone.network, "feature_info", [])
    return [(stage["module"], stage.get("reduction")) for stage in stages]
