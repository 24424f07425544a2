"""`oneclass fit` and `score` against anomalib, from command to result.

    python -m venv .venv-anomalib && .venv-anomalib/bin/pip install 'anomalib==2.9.*'
    python -m benchmarks.against_anomalib .venv-anomalib/bin/python SET_DIR...

Each set is laid out as MVTec's are: `train/good/`, `test/good/` and `test/<defect>/`.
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


def ours(train, test, work):
    model = f"{work}/model.safetensors"
    fit = measure.oneclass("fit", train, "-o", model, cache=f"{work}/cache")
    return fit, measure.oneclass("score", model, test, "--csv", f"{work}/scores.csv")


def theirs(python, name):
    side = Path(__file__).with_name("anomalib_side.py")
    return lambda train, test, work: (
        measure.command(python, side, "fit", name, train, work),
        measure.command(python, side, "score", name, test, work),
    )


def main(python, *sets):
    tools = {"oneclass": ours} | {name: theirs(python, name) for name in ("AnomalyDINO", "Padim")}
    for folder in map(Path, sets):
        rows, first = [], None
        for name, run in tools.items():
            with tempfile.TemporaryDirectory() as work:
                fit, score = run(folder.resolve() / "train/good", folder.resolve() / "test", work)
                quality = auroc(f"{work}/scores.csv")
            costs = fit.seconds + score.seconds, score.seconds, max(fit.peak_gb, score.peak_gb)
            first = first or costs
            ratios = [f"{cost / our:.1f}x" for cost, our in zip(costs, first, strict=True)]
            times = f"{fit.seconds:.0f} s", f"{score.seconds:.0f} s"
            rows.append([name, f"{quality:.3f}", *times, f"{costs[2]:.1f} GB", *ratios])
        header = [
            "AUROC",
            "fit",
            "score",
            "peak memory",
            "both / ours",
            "score / ours",
            "memory / ours",
        ]
        measure.show([folder.name, *header], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
