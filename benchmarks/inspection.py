"""What the default detector catches on sets of real parts, at its own threshold.

    python -m benchmarks.inspection SET_DIR... [--detail fast] [--train 4] [--defects 10]

Each set is laid out as MVTec's are. Seconds are those of fitting and of scoring the test images,
without start-up. They mean something only with an empty ONECLASS_CACHE_DIR.
"""

import argparse
import time
from functools import cache

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import measure, sets
from oneclass import Detector
from oneclass.detector import regions
from oneclass.experiments.masks import pixel_metrics
from oneclass.images.masks import read_mask
from oneclass.runtime import process

FORMS = {"AUROC": ".3f", "caught": ".0%", "false alarms": ".1%", "AUPRO": ".3f"}
FORMS |= {"located": ".0%", "overlap": ".2f", "AUROC without": ".3f", "seconds": ".0f"}


def located(detector, heatmap, mask):
    """Whether the worst box touches the defect, and the regions' intersection over union with it.

    A box over a quarter of the image is a miss, unless the defect's own is that large.
    """
    truth = read_mask(mask)
    size = truth.shape[::-1]
    found, coarse = regions.find(heatmap, detector.calibration.pixel_threshold, size)
    left, top, right, bottom = found[0].box
    own = np.prod([np.ptp(axis) + 1 for axis in truth.nonzero()]) if truth.any() else 0
    tight = (right - left) * (bottom - top) <= truth.size / 4 or own > truth.size / 4
    marked = regions.enlarged(coarse, size)
    overlap = (marked & truth).sum() / (marked | truth).sum()
    return tight and truth[top:bottom, left:right].any(), overlap


def options(detail, precision):
    return {"detail": detail, "settings": {"precision": precision}}


@cache
def untaught(data, count, *choices):
    """Score each test image with a detector that was given no defects."""
    detector = Detector.fit((data.train + data.spare)[:count], **options(*choices))
    test = data.good + data.bad
    return dict(zip(test, sets.details(detector, test)["score"], strict=True))


def figures(data, arguments, draw):
    train = (data.train + data.spare)[: arguments.train]
    if arguments.train < 5:
        train = sets.shuffled(data.train, draw)[: arguments.train]
    shown = sets.shuffled(data.bad, draw)[: arguments.defects]
    test = data.good + [image for image in data.bad if image not in shown]
    is_bad = np.arange(len(test)) >= len(data.good)
    start = time.perf_counter()
    detector = Detector.fit(
        train, defects=shown or None, **options(arguments.detail, arguments.precision)
    )
    found = sets.details(detector, test)
    seconds, flagged = time.perf_counter() - start, found["score"] > detector.threshold
    row = {
        "AUROC": roc_auc_score(is_bad, found["score"]),
        "caught": flagged[is_bad].mean(),
        "false alarms": flagged[~is_bad].mean(),
    }
    if shown:
        plain = untaught(data, arguments.train, arguments.detail, arguments.precision)
        return row | {"AUROC without": roc_auc_score(is_bad, [plain[image] for image in test])}
    if data.masks and arguments.train >= 5:
        masks = [data.masks.get(image) for image in test]
        row["AUPRO"] = pixel_metrics(found["heatmap"], masks)["aupro"]
        caught = np.flatnonzero(flagged & is_bad)
        hits = [located(detector, found["heatmap"][i], masks[i]) for i in caught]
        row["located"], row["overlap"] = np.mean(hits, axis=0)
    return row | {"seconds": seconds}


def mean_of(rows):
    present = [name for name in FORMS if any(name in row for row in rows)]
    return {name: np.mean([row[name] for row in rows if name in row]) for name in present}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", metavar="SET_DIR")
    parser.add_argument("--detail", default="normal")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--train", type=int, default=100, help="good images to fit on")
    parser.add_argument("--defects", type=int, default=0, help="bad ones, taken from the test set")
    parser.add_argument("--draws", type=int, default=1, help="of few good or of bad images")
    arguments = parser.parse_args()
    process.prepare()
    table = {}
    for data in map(sets.Set.at, arguments.folders):
        table[data.name] = mean_of([figures(data, arguments, d) for d in range(arguments.draws)])
    table["mean"] = mean_of(list(table.values()))
    measure.show(
        ["", *table["mean"]],
        [
            [name, *(format(row[k], FORMS[k]) if k in row else "" for k in table["mean"])]
            for name, row in table.items()
        ],
    )


if __name__ == "__main__":
    main()
