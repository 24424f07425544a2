"""Get the outputs of any network's inner layers as values."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor, nn


def outputs_of(
    network: nn.Module, x: Tensor, layers: Iterable[str]
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the network's output, and those of the named layers in the order in which they ran.

    The modules on the way to each layer are copied, without their weights, for this call alone.
    So the network itself is untouched, and threads may share it.
    """
    found: dict[str, Tensor] = {}

    def reporting(module: nn.Module, name: str, path: Sequence[str]) -> nn.Module:
        twin = copy.copy(module)
        if path:
            child = reporting(module.get_submodule(path[0]), name, path[1:])
            twin._modules = {**module._modules, path[0]: child}
            return twin

        def forward(*arguments: Any, **options: Any) -> Tensor:
            key = f"{name}#{len(found)}" if name in found else name  # a layer may run twice
            found[key] = module(*arguments, **options)
            return found[key]

        twin.forward = forward
        return twin

    # Inner layers first, since a layer's twin calls the layer as it then is.
    for layer in sorted(layers, key=lambda name: -name.count(".")):
        network = reporting(network, layer, layer.split("."))
    return network(x), found
