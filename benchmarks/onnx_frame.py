"""One frame in ONNX Runtime against the same frame in Python, taking turns in one process.

    python -m benchmarks.onnx_frame DETECTOR IMAGE... [--repeats N]

Both start from the decoded frame, on as many threads as PyTorch uses (OMP_NUM_THREADS).
"""

import argparse
import statistics
import tempfile
import timeit
from pathlib import Path

import onnxruntime
import torch

from benchmarks import measure
from oneclass import Detector
from oneclass.images import frames
from oneclass.images.sources import as_sources
from oneclass.runtime import process

WARM_UP = 2  # runs: ONNX Runtime plans its memory in the first, and takes it in the second


def session_of(detector):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its idle threads would otherwise spin during Python's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder:
        detector.export(path := Path(folder, "model.onnx"))
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def row(detector, session, source, repeats):
    levels = detector.extractor.levels
    frame = frames.frame(source, frames.camera_type(detector.provenance.dtype, levels), levels)
    if session.get_inputs()[0].shape[3] == 3:
        frame = frame.repeat(3 // frame.shape[2], 2)
    sides = (
        lambda: detector.score(frame[None])[0],
        lambda: session.run(None, {"image": frame[None]})[0][0],
    )
    turns = [[timeit.timeit(side, number=1) for side in sides] for _ in range(WARM_UP + repeats)]
    python, onnx = map(statistics.median, zip(*turns[WARM_UP:], strict=True))
    apart = abs(sides[0]() - sides[1]()) / detector.calibration.scores.std()
    times = f"{1000 * python:.0f}", f"{1000 * onnx:.0f}", f"{onnx / python:.2f}"
    return [f"{frame.shape[1]}×{frame.shape[0]}", *times, f"{apart:.1e}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector")
    parser.add_argument("images", nargs="+")
    parser.add_argument("--repeats", type=int, default=10)
    arguments = parser.parse_args()
    process.prepare()
    detector = Detector.load(arguments.detector, "cpu")
    session = session_of(detector)
    rows = [row(detector, session, x, arguments.repeats) for x in as_sources(arguments.images)]
    header = ["frame", "Python, ms", "ONNX Runtime, ms", "ratio", "scores apart, in deviations"]
    measure.show(header, rows)
