"""Get the outputs of any network's inner layers as values."""

import copy
from collections.abc import Collection, Sequence
from typing import Any

from torch import Tensor, nn


class _Enough(Exception):
    """Leaves a network's forward pass once every wanted layer has run."""


def outputs_of(
    network: nn.Module, x: Tensor, layers: Collection[str], whole: bool = True, cloned: bool = False
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the network's output, and those of the named layers in the order in which they ran.

    The modules on the way to each layer are copied, without their weights, for this call alone.
    So the network itself is untouched, and threads may share it.
    Without `whole` it stops at the last of the layers, whose output stands for the network's.
    Unless they are `cloned`, the outputs show what later layers do to them in place.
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
            output = module(*arguments, **options)
            found[key] = output.clone() if cloned else output
            if not whole and all(layer in found for layer in layers):
                raise _Enough
            return output

        twin.forward = forward
        return twin

    # Inner layers first, since a layer's twin calls the layer as it then is.
    for layer in sorted(layers, key=lambda name: -name.count(".")):
        network = reporting(network, layer, layer.split("."))
    try:
        return network(x), found
    except _Enough:
        return next(reversed(found.values())), found
