"""A detector as one safetensors file: tensors, and JSON that says how to put them together."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from oneclass.errors import OneClassError, first_line
from oneclass.runtime import files

FORMAT = 1
_REMEDY = "Copy it again, or make a new one with `oneclass fit`."


def _checksum(description: str, tensors: Mapping[str, Tensor]) -> str:
    crc = zlib.crc32(description.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(f"{name}{list(tensors[name].shape)}{tensors[name].dtype}".encode(), crc)
        crc = zlib.crc32(tensors[name].numpy().reshape(-1).data, crc)
    return f"{crc:08x}"


def write(
    path: Path, description: dict[str, Any], parts: Mapping[str, Mapping[str, Tensor]]
) -> None:
    tensors = {
        f"{part}.{name}": tensor.detach().cpu().contiguous()
        for part, state in parts.items()
        for name, tensor in state.items()
    }
    text = json.dumps(description)
    metadata = {"format_version": str(FORMAT), "oneclass": text, "crc32": _checksum(text, tensors)}
    with files.atomic(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, metadata))


def read(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Tensor]]]:
    if not path.is_file():
        raise OneClassError(f"There is no detector file {path}. Make one with `oneclass fit`.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            # Copied, so that the detector outlives a change to its file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        version = int(metadata.get("format_version", 0))
    except (SafetensorError, ValueError) as error:
        raise damaged(path, first_line(error)) from error
    if version > FORMAT:
        raise OneClassError(
            f"{path} is in a newer format ({version}) than this oneclass reads ({FORMAT}). "
            "Upgrade oneclass."
        )
    if "oneclass" not in metadata:
        raise OneClassError(f"{path} holds tensors but no detector. Make one with `oneclass fit`.")
    if metadata.get("crc32") != _checksum(metadata["oneclass"], tensors):
        raise damaged(path, "its checksum is wrong")
    parts: dict[str, dict[str, Tensor]] = {"backbone": {}, "model": {}}
    for key, tensor in tensors.items():
        part, _, name = key.partition(".")
        parts.setdefault(part, {})[name] = tensor
    return json.loads(metadata["oneclass"]), parts


def damaged(path: Path, reason: str) -> OneClassError:
    return OneClassError(f"{path} is damaged or is not a detector ({reason}). {_REMEDY}")
