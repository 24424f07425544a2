"""A detector as an ONNX model."""

import copy
import importlib.util
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from oneclass.detector.pipeline import Pipeline
from oneclass.detector.provenance import Provenance
from oneclass.errors import OneClassError, UnreadableImage, first_line
from oneclass.features import Extractor
from oneclass.images import frames
from oneclass.images.sources import Source
from oneclass.models import Model
from oneclass.runtime import files, progress

if TYPE_CHECKING:
    import onnx

_LUMA = 19595, 38470, 7471  # Pillow's weights of red, green and blue in grey, of 65,536


class Exportable(Protocol):
    """What export needs of a detector."""

    method: str
    extractor: Extractor
    model: Model
    provenance: Provenance

    @property
    def heat_range(self) -> tuple[float, float] | None: ...

    @property
    def threshold(self) -> float: ...

    @property
    def false_alarm_rate(self) -> float: ...


class _Graph(nn.Module):
    """The pipeline that scores in Python, with the verdict as a further output."""

    def __init__(self, detector: Exportable, bgr: bool) -> None:
        super().__init__()
        backbone = detector.extractor.backbone
        int8 = backbone.precision == "int8"  # kept, since the threshold rests on its rounding
        backbone = backbone.placed(torch.device("cpu"), "int8" if int8 else "float32")
        model = copy.deepcopy(detector.model).cpu()
        self.pipeline = Pipeline(backbone, model, detector.extractor.region)
        self.threshold, self.bgr = detector.threshold, bgr
        self.outputs = ["score", "anomalous", *(["heatmap"] if detector.heat_range else [])]

    def forward(self, pixels: Tensor, sound: Tensor) -> tuple[Tensor, ...]:
        """Judge resized (batch, 3, height, width) bytes. What is not `sound` scores NaN."""
        planes = pixels.float().unbind(1)[:: -1 if self.bgr else 1]
        if self.pipeline.backbone.spec.channels == 1:
            weighted = sum(weight * plane for weight, plane in zip(_LUMA, planes, strict=True))
            planes = (torch.floor(torch.add(weighted, 2**15) / 2**16),)
        details = self.pipeline.judge(torch.stack(planes, 1) / 255)
        details["score"] = details["score"].where(sound, torch.nan)
        details["anomalous"] = ~(details["score"] <= self.threshold)  # so that NaN doesn't pass
        return tuple(details[name] for name in self.outputs)


def export(detector: Exportable, path: Path, bgr: bool) -> None:
    """Write the model that takes the camera's frames, in RGB or in `bgr` order."""
    if not all(part.exportable for part in detector.model.modules() if isinstance(part, Model)):
        raise OneClassError(
            f"{detector.method} can't be exported: it runs an optimisation for every image. "
            "Score with `oneclass score`, or fit another method."
        )
    if not importlib.util.find_spec("onnxscript"):
        raise OneClassError(
            "Export needs an extra. Install it: pip install onnx onnxscript onnxruntime"
        )
    import onnx

    from oneclass.detector import onnx_input

    front = onnx_input.front(detector.extractor, detector.provenance)
    back = _traced(_Graph(detector, bgr).eval(), onnx_input.OPSET)
    front.ir_version = back.ir_version
    joints = zip(front.graph.output, back.graph.input, strict=True)
    model = onnx.compose.merge_models(front, back, [(a.name, b.name) for a, b in joints])
    facts = {
        "threshold": repr(detector.threshold),
        "false_alarm_rate": repr(detector.false_alarm_rate),
        "channel_order": "BGR" if bgr else "RGB",
    }
    onnx.helper.set_model_props(model, facts)
    with files.atomic(path) as scratch:
        scratch.write_bytes(model.SerializeToString())


def batch(detector: Exportable, sources: Iterable[Source]) -> np.ndarray:
    """Decode images into the exported model's input.

    Where the model would only resize them, that is done here, so that any sizes share a batch.
    """
    extractor = detector.extractor
    dtype = frames.camera_type(detector.provenance.dtype, extractor.levels)
    arrays = []
    for source in sources:
        if dtype != np.uint8 or extractor.region is not None:
            array = frames.frame(source, dtype, extractor.levels)
        elif isinstance(decoded := extractor.pixels(source), UnreadableImage):
            raise decoded
        else:
            array = decoded.pixels
        arrays.append(np.broadcast_to(array, (*array.shape[:2], 3)))
    if len({array.shape for array in arrays}) != 1:
        raise OneClassError("A batch needs images of one size. Give one size at a time.")
    return np.stack(arrays)


def _traced(graph: _Graph, opset: int) -> "onnx.ModelProto":
    spec = graph.pipeline.backbone.spec
    example = (
        torch.zeros(2, 3, *spec.input_size, dtype=torch.uint8),
        torch.ones(2, dtype=torch.bool),
    )
    with torch.no_grad():
        graph(*example)  # so that int8 weights are there, to be stored as they are
    try:
        with (
            progress.silenced("torch.onnx", "onnxscript"),
            warnings.catch_warnings(action="ignore"),
        ):
            program = torch.onnx.export(
                graph,
                example,
                opset_version=opset,
                output_names=graph.outputs,
                dynamic_shapes=({0: "batch"}, {0: "batch"}),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = first_line(error.__cause__ or error)
        raise OneClassError(
            f"{spec.name} can't be exported ({reason}). Use another backbone."
        ) from error
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths in them
    return program.model_proto
