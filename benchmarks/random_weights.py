"""Seeded random weights in place of pretrained ones, for timing without the network."""

import safetensors.torch
import timm
import torch

from oneclass import config


def network(backbone, **options):
    """Build the timm network that a choice of `conf/backbone/` names."""
    name = config.compose("knn", backbone, {})["backbone"]["name"]
    if "dinov2" in name:  # at timm's initial layer scale of 1e-5, the blocks would do nothing
        options["init_values"] = 0.1
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return timm.create_model(name, num_classes=0, **options).eval()


def write(backbone, folder):
    """Write a file for `backbone.weights`, and return its path."""
    path = folder / f"{backbone}.safetensors"
    safetensors.torch.save_file(network(backbone).state_dict(), path)
    return path
