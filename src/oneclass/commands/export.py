"""`oneclass export`: write a detector as an ONNX model."""

from argparse import Namespace

from oneclass.commands.paths import check_outputs


def run(arguments: Namespace) -> None:
    output = arguments.output or arguments.detector.with_suffix(".onnx")
    check_outputs(arguments.detector, [(output, (".onnx",))])
    from oneclass.detector import Detector

    detector = Detector.load(arguments.detector, accelerator="cpu")
    detector.export(output)
    spec = detector.extractor.backbone.spec
    shape = f"(batch, {spec.channels}, {spec.input_size[0]}, {spec.input_size[1]})"
    print(
        f"Saved {output}. Input `image`: float32 {shape} in [0, 1], "
        f"the whole image resized ({spec.interpolation})."
    )
    if detector.extractor.region is not None:
        print("Make it with `Detector.preprocess`, which paints over what lies outside the region.")
