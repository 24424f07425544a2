"""Name the backbone outputs that are a layer's feature map, or the mean of several layers' maps."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from oneclass.backbones import dinov2
from oneclass.errors import OneClassError, unknown

Layer = str | tuple[str, ...]  # several stand for their mean

_PREFIX = "map-"
_LARGEST = torch.finfo(torch.float16).max


def output_name(layer: Layer) -> str:
    return _PREFIX + (layer if isinstance(layer, str) else ",".join(layer))


def is_map(output: str) -> bool:
    return output.startswith(_PREFIX)


def layers_of(output: str) -> list[str]:
    return output.removeprefix(_PREFIX).split(",")


def check(network: nn.Module, network_name: str, output: str, setting: str) -> None:
    """Refuse a layer that the network does not have."""
    for layer in layers_of(output):
        if isinstance(network, dinov2.DINOv2):
            if not dinov2.serves(network_name, [layer]):
                known = (stage["module"] for stage in network.feature_info)
                raise unknown(f"layer in {setting}", layer, known)
        elif layer not in (names := [name for name, _ in network.named_modules() if name]):
            raise unknown(f"layer in {setting}", layer, names)


def mean_of(maps: Sequence[Tensor]) -> Tensor:
    """Average (batch, dim, rows, columns) maps into one with `dim` last, in half precision."""
    if any(x.shape[1:] != maps[0].shape[1:] for x in maps):
        raise OneClassError("Layers of different shapes can't be averaged. List them apart.")
    mean = torch.stack(list(maps)).mean(0) if len(maps) > 1 else maps[0]
    return mean.permute(0, 2, 3, 1).clamp(-_LARGEST, _LARGEST).half()
