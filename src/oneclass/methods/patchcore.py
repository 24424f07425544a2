"""PatchCore (Roth et al., 2022)."""

from collections.abc import Iterator

import torch
from pydantic import PositiveInt
from torch import Tensor

from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.methods.base import ClosedFormMethod, Share
from oneclass.methods.coreset import farthest_first
from oneclass.methods.layered import LayeredMethod
from oneclass.models import Model
from oneclass.models.patchcore import CoresetBank, patches_of, pooled, products
from oneclass.models.smoothing import Smoothing

_PROJECTED = 128  # dimensions, in which the coreset is chosen


class PatchCore(LayeredMethod, ClosedFormMethod):
    """Keeps a coreset of the normal patches, and scores an image by its patch farthest from it."""

    coreset_share: Share
    neighbours: PositiveInt

    most_folds = 5  # a coreset's cost grows with the square of the images

    def solve(self, train: Features, backbone: Backbone) -> Model:
        shapes = [train.shape(name) for name in self.reads]
        side, dim = max(shape[0] for shape in shapes), sum(shape[2] for shape in shapes)
        kept = self._coreset(train, dim, backbone.device).view(len(train), side, side)
        maps = self._maps(train, backbone.device)
        bank = torch.cat([patches_of(x)[mask[None]] for x, mask in zip(maps, kept, strict=True)])
        smoothing = Smoothing.between(side, backbone.spec.image_size, "nearest")
        return CoresetBank(self.reads, bank, smoothing, min(self.neighbours, len(bank)))

    def _maps(self, train: Features, device: torch.device) -> Iterator[list[Tensor]]:
        """Yield each image's pooled maps, so that all the patches are never in memory at once."""
        for image in train.batches(1):
            yield [pooled(image[name].to(device)) for name in self.reads]

    def _coreset(self, train: Features, dim: int, device: torch.device) -> Tensor:
        """Mark the patches to keep."""
        projection = torch.randn(_PROJECTED, dim).to(device)
        points = torch.cat([products(x, projection) for x in self._maps(train, device)])
        points = points.flatten(0, 2)
        count = max(int(self.coreset_share * len(points)), 1)
        kept = torch.full((len(points),), count == len(points), device=device)
        if count < len(points):
            kept[farthest_first(points, count)] = True
        return kept
