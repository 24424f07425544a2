"""`oneclass export`: write a detector as an ONNX model."""

from argparse import Namespace

from oneclass.commands.paths import check_outputs


def run(arguments: Namespace) -> None:
    output = arguments.output or arguments.detector.with_suffix(".onnx")
    check_outputs(arguments.detector, [(output, (".onnx",))])
    from oneclass.detector import Detector
    from oneclass.images import frames

    detector = Detector.load(arguments.detector, accelerator="cpu")
    detector.export(output, bgr=arguments.bgr)
    dtype = frames.camera_type(detector.provenance.dtype, detector.extractor.levels)
    print(
        f"Saved {output}. Input `image`: {dtype} (batch, height, width, 3), "
        f"{'BGR' if arguments.bgr else 'RGB'}, at the camera's own size."
    )
    if detector.extractor.reduced_jpeg:
        print(
            "This detector's `score` decodes a large JPEG file at reduced size, so that its score "
            "differs slightly from the whole frame's. Fit again to make the two the same."
        )
