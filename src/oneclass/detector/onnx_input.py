"""The front of an exported model, which turns the camera's frames into the backbone's bytes."""

from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxscript
import PIL
from onnx import helper, numpy_helper

from oneclass.detector import onnx_pixels, shapes
from oneclass.detector.provenance import Provenance
from oneclass.errors import OneClassError
from oneclass.features import Extractor
from oneclass.images import decoding, frames, levels

OPSET = onnx_pixels.op.version
_NEVER = 2**31  # a reducing gap that no frame reaches


def front(extractor: Extractor, provenance: Provenance) -> onnx.ModelProto:
    """Build the model from `image` to `pixels`, and to `sound`: whether a frame can be judged."""
    spec, dtype = extractor.backbone.spec, frames.camera_type(provenance.dtype, extractor.levels)
    if spec.interpolation not in onnx_pixels.FILTERS:
        raise OneClassError(
            f"{spec.name} can't be exported: it resizes by {spec.interpolation}. "
            "Use another backbone."
        )
    graph, size = _Builder(), np.array(spec.input_size)
    planes = graph.call(onnx_pixels.as_planes, "image")
    usual = provenance.image_size if provenance.one_shape else None
    aspects = np.array(shapes.aspects(usual) if usual else (0.0, np.inf))
    sound = graph.call(onnx_pixels.have_shape, planes, aspects, size)
    if dtype.kind == "f":
        sound = graph.call(onnx_pixels.and_finite, sound, planes)
    if dtype != np.uint8:
        span = extractor.levels.real if dtype.kind == "f" else extractor.levels.integer
        assert span is not None
        planes = graph.call(onnx_pixels.to_bytes, planes, *levels.scaling(span))
    if extractor.region is not None:
        planes = graph.call(onnx_pixels.only_inside, planes, extractor.region.astype(np.uint8))
    major, minor, *_ = PIL.__version__.split(".")
    pixels = graph.call(
        onnx_pixels.resized,
        planes,
        size,
        np.array(onnx_pixels.FILTERS[spec.interpolation], float),
        np.int64(_NEVER if extractor.reduced_jpeg else decoding.REDUCING_GAP),
        np.int64(100 * int(major) + int(minor)),
    )
    # A grey camera gives one channel, and most readers make three of it.
    channels = "channels" if provenance.grey or spec.channels == 1 else 3
    return graph.model(
        _tensor("image", dtype, ["batch", "height", "width", channels]),
        _tensor(pixels, np.uint8, ["batch", 3, *spec.input_size]),
        _tensor(sound, bool, ["batch"]),
    )


def _tensor(name: str, dtype: Any, shape: list[int | str]) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


class _Builder:
    """Collects calls to the functions of `onnx_pixels`, and makes a plain graph of them."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def call(self, function: Any, *arguments: str | np.ndarray | np.generic) -> str:
        """Add a call on named values and constants, and return the name of its result."""
        names = []
        for index, argument in enumerate(arguments):
            names.append(argument if isinstance(argument, str) else f"{function.name}.{index}")
            if not isinstance(argument, str):
                self.constants.append(numpy_helper.from_array(np.asarray(argument), names[-1]))
        domain = function.opset.domain
        self.nodes.append(helper.make_node(function.name, names, [function.name], domain=domain))
        return function.name

    def model(self, image: onnx.ValueInfoProto, *outputs: onnx.ValueInfoProto) -> onnx.ModelProto:
        functions = [
            value.to_function_proto()
            for value in vars(onnx_pixels).values()
            if isinstance(value, onnxscript.OnnxFunction)
        ]
        opsets = ("", OPSET), (functions[0].domain, 1)
        model = helper.make_model(
            helper.make_graph(self.nodes, "front", [image], outputs, self.constants),
            functions=functions,
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets],
        )
        # Among other things, this folds the casts of constants, which ONNX Runtime warns about.
        return onnxscript.optimizer.optimize(onnx.inliner.inline_local_functions(model))
