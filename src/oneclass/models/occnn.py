"""OC-CNN (Oza and Patel, 2019), and a shallow model on top of learned features."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from oneclass.models.base import Model
from oneclass.models.tail import Tail
from oneclass.runtime.kernels import Linear

Variant = Literal["hybrid", "paper", "released"]


class OCCNN(Model):
    """Tells instance-normalised features (class 0) from Gaussian noise (class 1).

    The `paper` has fc7's ReLU and a hidden layer in the classifier. The authors' `released` code
    has neither, but dropout after fc6 and a ReLU after the norm. The `hybrid` takes the features
    before fc7's ReLU, as that code does, and the paper's classifier.
    """

    reads = ("trunk",)
    tail: Tail
    variant: Variant

    def __init__(self, tail: Tail, dim: int, variant: Variant = "hybrid") -> None:
        super().__init__(tail=tail, dim=dim, variant=variant)
        hidden = [] if variant == "released" else [Linear(dim, dim)]
        self.classifier = nn.Sequential(*hidden, nn.ReLU(), Linear(dim, 2))

    def embed(self, x: Tensor) -> Tensor:
        features = self.tail(x, dropout=0.5 if self.variant == "released" else 0)
        if self.variant == "paper" and self.tail.widths:
            features = features.relu()
        return F.layer_norm(features, features.shape[1:])

    def forward(self, trunk: Tensor) -> Tensor:
        logits = self.classifier(self.embed(trunk))
        return logits[:, 1] - logits[:, 0]  # the softmax would saturate, and tie


class Embedded(Model):
    """Applies `scorer` to the features that `embedding` has learned."""

    embedding: Model
    scorer: Model

    def __init__(self, embedding: Model, scorer: Model) -> None:
        super().__init__(embedding=embedding, scorer=scorer)
        self.reads = embedding.reads

    def forward(self, x: Tensor) -> Tensor:
        return self.scorer(self.embedding.embed(x))
