"""`oneclass fit` and `score` against anomalib, from command to result.

    python -m venv .venv-anomalib && .venv-anomalib/bin/pip install 'anomalib==2.9.*'
    python -m benchmarks.against_anomalib .venv-anomalib/bin/python SET_DIR...

Each set is laid out as MVTec's are: `train/good/`, `test/good/` and `test/<defect>/`.
anomalib has two default batch sizes: `predict` takes 1 image, and its data modules 32.
`benchmarks.baselines` sets PatchCore and PaDiM beside anomalib's.
Run it twice if the weights have yet to be downloaded.
"""

import csv
import sys
import tempfile
from pathlib import Path

from sklearn.metrics import roc_auc_score

from benchmarks import measure


def auroc(scores):
    with open(scores, newline="") as file:
        rows = list(csv.DictReader(file))
    labels = [Path(row["image"]).parent.name != "good" for row in rows]
    return roc_auc_score(labels, [float(row["score"]) for row in rows])


def runs(python, train, test, work):
    """Each tool's name and its costs of fitting and scoring, with its scores in `scores.csv`."""
    model = f"{work}/model.safetensors"
    fit = measure.oneclass("fit", train, "-o", model, cache=f"{work}/cache")
    yield "oneclass", fit, measure.oneclass("score", model, test, "--csv", f"{work}/scores.csv")
    side = python, Path(__file__).with_name("anomalib_side.py")
    for name in ("AnomalyDINO", "Padim"):
        fit = measure.command(*side, "fit", name, train, work)
        for size in (1, 32):
            score = measure.command(*side, "score", name, test, work, size)
            yield f"{name}, batch {size}", fit, score


def main(python, *sets):
    for folder in (Path(name).resolve() for name in sets):
        rows, first = [], None
        with tempfile.TemporaryDirectory() as work:
            for name, fit, score in runs(python, folder / "train/good", folder / "test", work):
                costs = fit.seconds + score.seconds, score.seconds, max(fit.peak_gb, score.peak_gb)
                first = first or costs
                ratios = [f"{cost / our:.1f}x" for cost, our in zip(costs, first, strict=True)]
                times = f"{fit.seconds:.0f} s", f"{score.seconds:.0f} s"
                quality = auroc(f"{work}/scores.csv")
                rows.append([name, f"{quality:.3f}", *times, f"{costs[2]:.1f} GB", *ratios])
        against = [f"{cost} / ours" for cost in ("both", "score", "memory")]
        measure.show([folder.name, "AUROC", "fit", "score", "peak memory", *against], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
