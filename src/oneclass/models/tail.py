"""The fully connected layers of AlexNet and VGG."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneclass.models.base import Model
from oneclass.runtime.kernels import Linear


class Tail(Model):
    """Linear layers with a ReLU between them, and none after the last. It may be empty."""

    widths: list[int]

    def __init__(self, widths: list[int]) -> None:
        super().__init__(widths=widths)
        self.layers = nn.ModuleList(Linear(*pair) for pair in pairwise(widths))

    @classmethod
    def of(cls, layers: Sequence[Any]) -> "Tail":
        """Take over the weights of linear layers, or of convolutions that act as such."""
        weights = [layer.weight.detach().flatten(1) for layer in layers]
        with torch.device("meta"):
            tail = cls([w.shape[1] for w in weights[:1]] + [len(w) for w in weights])
        for ours, theirs, weight in zip(tail.layers, layers, weights, strict=True):
            ours.load_state_dict({"weight": weight, "bias": theirs.bias.detach()}, assign=True)
        return tail

    def forward(self, x: Tensor, dropout: float = 0) -> Tensor:
        for index, layer in enumerate(self.layers):
            x = layer(F.dropout(x.relu(), dropout, self.training) if index else x)
        return x
