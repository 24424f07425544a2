"""Plain `nn.Module`s whose forward gives scores. A larger score is more anomalous."""

# Importing a model's module makes its name known to `rebuild`.
from oneclass.models import (
    autoencoders,
    capsnet,
    defects,
    gan,
    inspector,
    neighbours,
    occnn,
    shallow,
    tail,
    tsne_map,
)
from oneclass.models.base import Joined, Mixture, Model
from oneclass.models.description import describe, rebuild

__all__ = [
    "Joined",
    "Mixture",
    "Model",
    "autoencoders",
    "capsnet",
    "defects",
    "describe",
    "gan",
    "inspector",
    "neighbours",
    "occnn",
    "rebuild",
    "shallow",
    "tail",
    "tsne_map",
]
