"""Plain `nn.Module`s whose forward gives scores. A larger score is more anomalous."""

# Importing a model's module makes its name known to `rebuild`.
from oneclass.models import (
    autoencoders,
    capsnet,
    defects,
    dinomaly,
    gan,
    inspector,
    neighbours,
    occnn,
    padim,
    patchcore,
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
    "dinomaly",
    "gan",
    "inspector",
    "neighbours",
    "occnn",
    "padim",
    "patchcore",
    "rebuild",
    "shallow",
    "tail",
    "tsne_map",
]
