"""A detector as one safetensors file: tensors, and JSON that says how to put them together."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from oneclass import models
from oneclass.backbones import Backbone, Spec, weights
from oneclass.detector.calibration import Calibration
from oneclass.detector.drift import Reference
from oneclass.detector.provenance import Provenance
from oneclass.errors import OneClassError, explain, first_line
from oneclass.features import Extractor
from oneclass.images.levels import Levels
from oneclass.models.description import require_saveable
from oneclass.runtime import files, hardware, randomness

FORMAT = 2
_REMEDY = "Copy it again, or make a new one with `oneclass fit`."

Description = dict[str, Any]
Parts = dict[str, dict[str, Tensor]]


@dataclass(repr=False, eq=False)
class Contents:
    """All of a detector that its file holds."""

    method: str
    extractor: Extractor
    model: models.Model
    calibration: Calibration
    provenance: Provenance
    drift_reference: Reference | None


def save(path: Path, contents: Contents) -> None:
    """Write a detector in the current format."""
    require_saveable(contents.model)
    extractor, calibration = contents.extractor, contents.calibration
    backbone = extractor.backbone
    description = {
        "method": contents.method,
        "backbone": asdict(backbone.spec),
        "levels": asdict(extractor.levels),
        "reduced_jpeg": extractor.reduced_jpeg,
        "model": models.describe(contents.model),
        "false_alarm_rate": calibration.asked_rate,
        "set_threshold": calibration.set_threshold,
        "from_copies": calibration.from_copies,
        "threshold": calibration.threshold,  # for other readers: it follows from the rest
        "provenance": asdict(contents.provenance),
    }
    parts = {
        "backbone": backbone.state_dict(),
        "model": contents.model.state_dict(),
        "calibration": {"scores": torch.tensor(calibration.scores)},
    }
    if extractor.region is not None:
        parts["region"] = {"mask": torch.tensor(extractor.region)}
    if reference := contents.drift_reference:
        parts["drift"] = {name: torch.tensor(array) for name, array in vars(reference).items()}
    if calibration.peaks is not None:
        parts["calibration"]["peaks"] = torch.tensor(calibration.peaks)
    if "embedding" not in contents.model.reads:  # OC-CNN has a trained tail of its own
        parts["backbone"] = {
            k: v for k, v in parts["backbone"].items() if not k.startswith("tail.")
        }
    _write(path, description, parts)


def load(path: Path, device: torch.device, precision: hardware.Precision) -> Contents:
    """Read a detector of any released format, and put it on a device."""
    version, description, parts = _read(path)
    try:
        if version == 1:
            description, parts = _from_format_1(description, parts)
        contents = _rebuild(description, parts)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        if explain(error):  # such as a lack of memory, which is not the file's fault
            raise
        raise _damaged(path, first_line(error)) from error
    if precision == "auto":  # as its threshold was, unless that takes slow emulation
        precision = contents.provenance.precision
        if precision == "bfloat16":
            precision = hardware.fastest_arithmetic(device, int8=False)
    backbone = contents.extractor.backbone.placed(device, precision)
    extractor = replace(contents.extractor, backbone=backbone)
    return replace(contents, extractor=extractor, model=contents.model.to(device))


def _from_format_1(description: Description, parts: Parts) -> tuple[Description, Parts]:
    """Migrate to format 2. What format 1 did not record stays unknown."""
    precision = "bfloat16" if description["low_precision"] else "float32"
    description = description | {
        "backbone": description["backbone"] | {"view": None},
        "reduced_jpeg": True,
        "set_threshold": None,
        "from_copies": False,
        "provenance": {"precision": precision},
    }
    if heat_range := description["heat_range"]:
        # It kept two quantiles of the peaks. These are the ends of a line through both.
        median, high = heat_range[0] / 0.8, heat_range[1] / 1.5
        ends = [median + (high - median) * (level - 0.5) / 0.4 for level in (0, 1)]
        parts = parts | {"calibration": parts["calibration"] | {"peaks": torch.tensor(ends)}}
    return description, parts


def _rebuild(description: Description, parts: Parts) -> Contents:
    backbone = _rebuild_backbone(Spec.from_json(description["backbone"]), parts["backbone"])
    levels = Levels(**{kind: span and tuple(span) for kind, span in description["levels"].items()})
    region = parts["region"]["mask"].numpy() if "region" in parts else None
    calibration = Calibration(
        asked_rate=description["false_alarm_rate"],
        set_threshold=description["set_threshold"],
        from_copies=description["from_copies"],
        **{name: tensor.numpy() for name, tensor in parts["calibration"].items()},
    )
    reference = {name: tensor.numpy() for name, tensor in parts.get("drift", {}).items()}
    return Contents(
        description["method"],
        Extractor(backbone, levels, region, description["reduced_jpeg"]),
        models.rebuild(description["model"], parts["model"]),
        calibration,
        Provenance(**description["provenance"]),
        Reference(**reference) if reference else None,
    )


def _rebuild_backbone(spec: Spec, state: dict[str, Tensor]) -> Backbone:
    if spec.name == "pixels":
        return Backbone(spec)
    with randomness.exclusive():  # building a network draws random weights
        backbone = Backbone(
            spec, weights.architecture(spec.name, spec.image_size, spec.patch_layers)
        )
    if not any(name.startswith("tail.") for name in state):
        backbone.tail = models.tail.Tail([])
    backbone.load_state_dict(state, assign=True)
    return backbone.channels_last()


def _checksum(description: str, tensors: Mapping[str, Tensor]) -> str:
    crc = zlib.crc32(description.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(f"{name}{list(tensors[name].shape)}{tensors[name].dtype}".encode(), crc)
        crc = zlib.crc32(tensors[name].numpy().reshape(-1).data, crc)
    return f"{crc:08x}"


def _write(path: Path, description: Description, parts: Parts) -> None:
    tensors = {
        f"{part}.{name}": tensor.detach().cpu().contiguous()
        for part, state in parts.items()
        for name, tensor in state.items()
    }
    text = json.dumps(description)
    metadata = {"format_version": str(FORMAT), "oneclass": text, "crc32": _checksum(text, tensors)}
    with files.atomic(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, metadata))


def _read(path: Path) -> tuple[int, Description, Parts]:
    if path.is_dir():
        raise OneClassError(f"{path} is a folder. The detector comes first, and is one file.")
    if not path.is_file():
        raise OneClassError(f"There is no detector file {path}. Make one with `oneclass fit`.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            # Copied, so that the detector outlives a change to its file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        version = int(metadata.get("format_version", 0))
    except (SafetensorError, ValueError) as error:
        raise _damaged(path, first_line(error)) from error
    if version > FORMAT:
        raise OneClassError(
            f"{path} is in a newer format ({version}) than this oneclass reads ({FORMAT}). "
            "Upgrade oneclass."
        )
    if "oneclass" not in metadata:
        raise OneClassError(f"{path} holds tensors but no detector. Make one with `oneclass fit`.")
    if metadata.get("crc32") != _checksum(metadata["oneclass"], tensors):
        raise _damaged(path, "its checksum is wrong")
    parts: Parts = {"backbone": {}, "model": {}}
    for key, tensor in tensors.items():
        part, _, name = key.partition(".")
        parts.setdefault(part, {})[name] = tensor
    return version, json.loads(metadata["oneclass"]), parts


def _damaged(path: Path, reason: str) -> OneClassError:
    return OneClassError(f"{path} is damaged or is not a detector ({reason}). {_REMEDY}")
