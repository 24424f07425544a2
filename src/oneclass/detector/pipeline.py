"""The one path from pixels to a detector's outputs, in Python and in ONNX."""

import numpy as np
import torch
from torch import Tensor, nn

from oneclass.backbones import Backbone
from oneclass.models import Model
from oneclass.models.base import Details


class Pipeline(nn.Module):
    """Runs a backbone and a model, and keeps the heat map cold outside a region."""

    def __init__(self, backbone: Backbone, model: Model, region: np.ndarray | None) -> None:
        super().__init__()
        self.backbone, self.model, self.region = backbone, model, region

    def forward(self, pixels: Tensor) -> Details:
        features = self.backbone(pixels, self.model.reads)
        details = self.model.details(*(features[name] for name in self.model.reads))
        if self.region is not None and "heatmap" in details:
            heat = details["heatmap"]
            inside = torch.from_numpy(_cells_touched(self.region, *heat.shape[1:])).to(heat.device)
            details["heatmap"] = heat.where(inside, heat.amin((1, 2), keepdim=True))
        return details


def _cells_touched(region: np.ndarray, rows: int, columns: int) -> np.ndarray:
    for axis, cells in enumerate((rows, columns)):
        starts = np.arange(cells) * region.shape[axis] // cells
        region = np.logical_or.reduceat(region, starts, axis)
    return region
