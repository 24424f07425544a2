"""How far an int8 detector's scores and verdicts move in ONNX Runtime.

    python -m benchmarks.arithmetic SET_DIR...

Another runtime's last bits differ, as another processor's do, and int8's rounding magnifies that.
Gaps are in standard deviations of the good images' scores.
"""

import sys
import tempfile

import numpy as np
import onnxruntime
import torch

from benchmarks import measure, sets
from oneclass import Detector
from oneclass.runtime import process


def row(data, scratch):
    detector = Detector.fit(data.train[:100], settings={"precision": "int8"})
    detector.export(f"{scratch}/model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(f"{scratch}/model.onnx", options)
    images, good = data.good + data.bad[::4], len(data.good)
    ours = sets.details(detector, images)["score"]
    theirs = np.concatenate(
        [session.run(["score"], {"image": detector.preprocess(image)})[0] for image in images]
    )
    gaps = np.abs(theirs - ours) / detector.calibration.scores.std()
    flagged = [scores > detector.threshold for scores in (ours, theirs)]
    return [
        data.name,
        len(images),
        *(f"{gap:.2f}" for gap in (np.median(gaps), gaps.max())),
        *(f"{own[:good].sum()} of {good}" for own in flagged),
        (flagged[0] != flagged[1]).sum(),
    ]


def main(*folders):
    process.prepare()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row(sets.Set.at(folder), scratch) for folder in folders]
    gaps, alarms = ["median gap", "largest"], ["false alarms in Python", "in ONNX"]
    measure.show(["", "images", *gaps, *alarms, "other verdicts"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
