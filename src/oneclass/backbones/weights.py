"""Networks by name, with their pretrained weights. Random weights are never a fallback."""

import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from oneclass.backbones import dinov2
from oneclass.errors import OneClassError, first_line

_DAY = 86_400  # seconds


def architecture(name: str, image_size: int, patch_layers: Iterable[str]) -> nn.Module:
    """Build a network without weights, for a detector file to fill."""
    if name == "alexnet":
        return _alexnet()
    if dinov2.serves(name, patch_layers):
        return dinov2.DINOv2(name)
    import timm

    if ":" in name or not timm.is_model(name):  # "hf-hub:..." would go to the network
        raise OneClassError(f"This version of timm has no model {name!r}. Upgrade timm.")
    return _timm(name, image_size, pretrained=False)


def pretrained(
    name: str, image_size: int, patch_layers: Iterable[str], file: Path | None
) -> nn.Module:
    state = _read(file) if file else None
    limit_hub_timeouts()
    try:
        if name == "alexnet":
            return _pretrained_alexnet(state)
        if dinov2.serves(name, patch_layers):
            return dinov2.DINOv2(name).fill(_from_hub(name) if state is None else state)
        return _pretrained_timm(name, image_size, state)
    except OneClassError:
        raise
    except Exception as error:  # hubs, HTTP clients and state dicts each have their own kinds
        if file:
            raise OneClassError(
                f"backbone.weights: {file} does not hold weights for {name} "
                f"({first_line(error)}). Choose the backbone that it was saved from."
            ) from error
        raise OneClassError(
            f"Could not get the pretrained weights of {name} ({first_line(error)}). "
            "Check the connection, or name a local file with backbone.weights=FILE."
        ) from error


def limit_hub_timeouts() -> None:
    """Take a timeout of years, which people set to mean none, as a day. Its client overflows."""
    from huggingface_hub import constants

    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), _DAY))


def published_config(name: str) -> dict[str, Any]:
    """The input size, interpolation, mean and std that the weights were trained with."""
    if dinov2.serves(name):
        return dinov2.PUBLISHED
    import timm

    if name == "alexnet":  # torchvision gives its AlexNet and its VGG the same preprocessing
        name = "vgg16.tv_in1k"
    if not timm.is_model(name) or ":" in name:
        raise OneClassError(
            f"backbone.name: timm has no model {name!r}. See timm.list_models(pretrained=True)."
        )
    try:
        return timm.models.get_pretrained_cfg(name).to_dict()  # type: ignore[union-attr]
    except RuntimeError as error:
        raise OneClassError(
            f"backbone.name: {first_line(error)} Check the part after the dot."
        ) from error


def _cached(repository: str, filename: str | None = None) -> str | None:
    """Find a file in the hub's local cache, without a request to the hub."""
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = repository.partition("@")
    filename = filename or "pytorch_model.bin"
    # timm fetches the .safetensors in place of a .bin, where there is one.
    for name in (filename.replace("pytorch_model.bin", "model.safetensors"), filename):
        path = try_to_load_from_cache(repository, name, revision=revision or None)
        if isinstance(path, str):
            return path
    return None


def _from_hub(name: str) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download

    location = f"timm/{name}", "model.safetensors"
    return safetensors.torch.load_file(_cached(*location) or hf_hub_download(*location))


def _read(file: Path) -> dict[str, Tensor]:
    if not file.is_file():
        raise OneClassError(f"backbone.weights: there is no file {file}. Check the path.")
    try:
        if file.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(file)
        saved = torch.load(file, map_location="cpu", weights_only=True)
        state = saved.get("state_dict", saved)
        return {key.removeprefix("module."): value for key, value in state.items()}
    except Exception as error:
        reason = (
            "it is not plain tensors"
            if isinstance(error, pickle.UnpicklingError)
            else first_line(error)
        )
        raise OneClassError(
            f"backbone.weights: can't load {file} ({reason}). "
            "Give a state dict saved by torch.save, or a .safetensors file."
        ) from error


def _without(state: dict[str, Tensor], *layers: str) -> dict[str, Tensor]:
    kept = {key: value for key, value in state.items() if key.rpartition(".")[0] not in layers}
    if not kept:
        raise ValueError("it has no layers")  # timm would take an empty dict as "download"
    return kept


def _alexnet() -> nn.Module:
    from torchvision.models import alexnet

    network = alexnet()
    del network.classifier[6]
    return network


def _pretrained_alexnet(state: dict[str, Tensor] | None) -> nn.Module:
    from torchvision.models import AlexNet_Weights

    if state is None:
        state = dict(AlexNet_Weights.IMAGENET1K_V1.get_state_dict(check_hash=True))
    network = _alexnet()
    network.load_state_dict(_without(state, "classifier.6"))
    return network


def _pretrained_timm(name: str, image_size: int, state: dict[str, Tensor] | None) -> nn.Module:
    if state is None:
        published = published_config(name)
        repository = published.get("hf_hub_id")
        file = repository and _cached(repository, published.get("hf_hub_filename"))
        # Files on the hub are plain state dicts, unless `custom_load` says "hf".
        custom = published.get("custom_load") == "hf"
        cached = {"file": file, "custom_load": custom} if file else None
        return _timm(name, image_size, pretrained=True, pretrained_cfg_overlay=cached)
    # timm loads strictly only if the class counts agree. Otherwise a wrong file would leave
    # random weights without a word, so the classifier is dropped here and both counts are 0.
    heads = published_config(name)["classifier"] or ()
    state = _without(state, *([heads] if isinstance(heads, str) else heads), "classifier.6")
    overlay = {"state_dict": state, "num_classes": 0}
    return _timm(name, image_size, pretrained=True, pretrained_cfg_overlay=overlay)


def _timm(name: str, image_size: int, **options: Any) -> nn.Module:
    import timm

    if published_config(name)["fixed_input_size"]:
        options["img_size"] = image_size
    return timm.create_model(name, num_classes=0, **options)
