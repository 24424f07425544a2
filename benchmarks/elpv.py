"""Lay out ELPV (Buerhop-Lutz, Deitsch et al., CC BY-NC-SA 4.0) as MVTec's sets are.

    pip install elpv-dataset && python -m benchmarks.elpv OUT_DIR [SPLIT]

Cells of defect probability 0 are good and those of 1 defective: 200 to train, 100 + 100 to test.
The splits 0 to 4 have no image in common.
"""

import random
import shutil
import sys
from importlib.resources import files
from pathlib import Path


def main(out, split=0):
    data = Path(str(files("elpv_dataset") / "data"))
    rows = [line.split() for line in (data / "labels.csv").read_text().splitlines()]
    good, defective = ([row[0] for row in rows if float(row[1]) == p] for p in (0, 1))
    random.Random(0).shuffle(good)
    random.Random(0).shuffle(defective)
    good, defective = good[300 * int(split) :], defective[100 * int(split) :]
    parts = {
        "train/good": good[:200],
        "test/good": good[200:300],
        "test/defective": defective[:100],
    }
    for part, names in parts.items():
        Path(out, part).mkdir(parents=True)
        for name in names:
            shutil.copy(data / name, Path(out, part))


if __name__ == "__main__":
    main(*sys.argv[1:])
