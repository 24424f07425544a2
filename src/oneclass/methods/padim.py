"""PaDiM (Defard et al., 2020)."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.methods.base import ClosedFormMethod
from oneclass.methods.layered import LayeredMethod, stages_of
from oneclass.models import Model
from oneclass.models.padim import PatchGaussians, patches_of
from oneclass.models.smoothing import Smoothing

_STRIDES = (4, 8, 16)  # of a ResNet's first three stages
_ROUNDING = 1e-6  # of a covariance's trace: a smaller ridge would be lost in float32


class PaDiM(LayeredMethod, ClosedFormMethod):
    """Fits a Gaussian to the normal patches at each place, on channels drawn at random."""

    dimensions: PositiveInt
    ridge: PositiveFloat

    def default_layers(self, backbone: Backbone) -> Sequence[str]:
        by_stride = {stride: name for name, stride in stages_of(backbone)}
        if all(stride in by_stride for stride in _STRIDES):
            return [by_stride[stride] for stride in _STRIDES]
        return backbone.spec.patch_layers

    def solve(self, train: Features, backbone: Backbone) -> Model:
        channels = self._draw_channels([train.shape(name)[2] for name in self.reads])

        def batches() -> Iterator[Tensor]:  # so that memory does not grow with the images
            for batch in train.batches(PatchGaussians.batch_size):
                maps = [batch[name].to(backbone.device) for name in self.reads]
                yield patches_of(maps, channels).contiguous()

        means = reduce(Tensor.add_, (x.sum(1, keepdim=True) for x in batches())) / len(train)
        places, _, dim = means.shape
        matrices = means.new_zeros(places, dim, dim)
        for centred in (x.sub_(means) for x in batches()):
            matrices.baddbmm_(centred.mT, centred, alpha=1 / max(len(train) - 1, 1))
        for covariances in matrices.split(64):  # in place, since they may take gigabytes
            covariances.copy_(self._whitening(covariances))
        smoothing = Smoothing.between(math.isqrt(places), backbone.spec.image_size)
        return PatchGaussians(self.reads, channels, means, matrices, smoothing)

    def _draw_channels(self, widths: list[int]) -> list[list[int]]:
        """Draw from all the layers' channels together, and list each layer's own."""
        drawn = torch.zeros(sum(widths), dtype=torch.bool)
        drawn[torch.randperm(len(drawn))[: self.dimensions]] = True
        return [own.nonzero()[:, 0].tolist() for own in drawn.split(widths)]

    def _whitening(self, covariances: Tensor) -> Tensor:
        identity = torch.eye(covariances.shape[1], device=covariances.device)
        traces = covariances.diagonal(dim1=1, dim2=2).sum(1)
        ridges = (_ROUNDING * traces).clamp(min=self.ridge)[:, None, None]
        lower = torch.linalg.cholesky(covariances + ridges * identity)
        return torch.linalg.solve_triangular(lower, identity, upper=False).mT
