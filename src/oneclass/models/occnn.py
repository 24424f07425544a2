"""OC-CNN (Oza and Patel, 2019), and a shallow model on top of learned features."""

import torch.nn.functional as F
from torch import Tensor, nn

from oneclass.models.base import Model
from oneclass.models.tail import Tail
from oneclass.runtime.kernels import Linear


class OCCNN(Model):
    """Tells instance-normalised features (class 0) from Gaussian noise (class 1)."""

    reads = ("trunk",)
    tail: Tail

    def __init__(self, tail: Tail, dim: int) -> None:
        super().__init__(tail=tail, dim=dim)
        self.classifier = nn.Sequential(Linear(dim, dim), nn.ReLU(), Linear(dim, 2))

    def embed(self, x: Tensor) -> Tensor:
        features = self.tail(x)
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
