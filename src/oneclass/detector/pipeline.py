"""The one path from pixels to a detector's outputs, in Python and in ONNX."""

import numpy as np
import torch
from torch import Tensor, nn

from oneclass.backbones import Backbone
from oneclass.features import appearance
from oneclass.models import Model
from oneclass.models.base import Details
from oneclass.models.products import PerProduct


class Pipeline(nn.Module):
    """Runs a backbone and a model, and keeps the heat map cold outside a region."""

    def __init__(self, backbone: Backbone, model: Model, region: np.ndarray | None) -> None:
        super().__init__()
        self.backbone, self.model, self.region = backbone, model, region

    def forward(self, pixels: Tensor) -> Details:
        """Judge the images, and measure their `appearance` for the drift check."""
        return self.judge(pixels) | {"appearance": appearance.measure(pixels, self.region)}

    def judge(self, pixels: Tensor) -> Details:
        """Compute the model's details, and which `product` each image shows."""
        features = self.backbone(pixels, self.model.reads)
        details = self.model.details(*(features[name] for name in self.model.reads))
        if self.region is not None and "heatmap" in details:
            heat = details["heatmap"]
            inside = torch.from_numpy(_cells_touched(self.region, *heat.shape[1:])).to(heat.device)
            details["heatmap"] = heat.where(inside, heat.amin((1, 2), keepdim=True))
        return details | {"product": product_of(self.model, features.get("embedding", pixels))}


def product_of(model: Model, embedding: Tensor) -> Tensor:
    """Give the index of each image's product. A model that tells none apart has only product 0."""
    if isinstance(model, PerProduct):
        return model.products(embedding).argmax(1)
    return embedding.new_zeros(embedding.shape[0], dtype=torch.long)


def _cells_touched(region: np.ndarray, rows: int, columns: int) -> np.ndarray:
    for axis, cells in enumerate((rows, columns)):
        starts = np.arange(cells) * region.shape[axis] // cells
        region = np.logical_or.reduceat(region, starts, axis)
    return region
