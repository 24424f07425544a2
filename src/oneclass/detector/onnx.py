"""A detector as an ONNX model."""

import copy
import importlib.util
import json
import logging
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor, nn

from oneclass.detector.pipeline import Pipeline
from oneclass.errors import OneClassError, first_line
from oneclass.features import Extractor
from oneclass.models import Model
from oneclass.runtime import files


class Exportable(Protocol):
    """What export needs of a detector."""

    method: str
    extractor: Extractor
    model: Model

    @property
    def heat_range(self) -> tuple[float, float] | None: ...

    @property
    def threshold(self) -> float: ...

    @property
    def false_alarm_rate(self) -> float: ...


class _Graph(nn.Module):
    """The pipeline that scores in Python, with the verdict as a further output."""

    def __init__(self, detector: Exportable) -> None:
        super().__init__()
        backbone = detector.extractor.backbone.placed(torch.device("cpu"), "float32")
        model = copy.deepcopy(detector.model).cpu()
        self.pipeline = Pipeline(backbone, model, detector.extractor.region)
        self.threshold = detector.threshold
        self.outputs = ["score", "anomalous", *(["heatmap"] if detector.heat_range else [])]

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        details = self.pipeline.judge(image)
        details["anomalous"] = ~(details["score"] <= self.threshold)  # so that NaN doesn't pass
        return tuple(details[name] for name in self.outputs)


def export(detector: Exportable, path: Path) -> None:
    if not all(part.exportable for part in detector.model.modules() if isinstance(part, Model)):
        raise OneClassError(
            f"{detector.method} can't be exported: it runs an optimisation for every image. "
            "Score with `oneclass score`, or fit another method."
        )
    if not importlib.util.find_spec("onnxscript"):
        raise OneClassError(
            "Export needs an extra. Install it: pip install onnx onnxscript onnxruntime"
        )
    graph, spec = _Graph(detector).eval(), detector.extractor.backbone.spec
    example = torch.zeros(2, spec.channels or 3, *spec.input_size)
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph,
                (example,),
                input_names=["image"],
                output_names=graph.outputs,
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = first_line(error.__cause__ or error)
        raise OneClassError(
            f"{spec.name} can't be exported ({reason}). Use another backbone."
        ) from error
    finally:
        logger.setLevel(level)
    assert program is not None
    program.model.metadata_props.update(
        threshold=repr(detector.threshold),
        false_alarm_rate=repr(detector.false_alarm_rate),
        interpolation=spec.interpolation,
        levels=json.dumps(asdict(detector.extractor.levels)),
    )
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths in them
    with files.atomic(path) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())
