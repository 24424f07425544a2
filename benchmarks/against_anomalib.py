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
from dataclasses import dataclass
from pathlib import Path

from sklearn.metrics import roc_auc_score

from benchmarks import measure

DETAILS = "normal", "fast"


@dataclass
class Run:
    fit: measure.Cost
    score: measure.Cost
    scoring: float  # seconds: our whole command, but anomalib's loop without its start-up
    auroc: float

    def against(self, other):
        own, others = (run.fit.seconds + run.score.seconds for run in (self, other))
        return f"{own / others:.1f}x, {self.scoring / other.scoring:.1f}x"


def auroc(scores):
    with open(scores, newline="") as file:
        rows = list(csv.DictReader(file))
    labels = [Path(row["image"]).parent.name != "good" for row in rows]
    return roc_auc_score(labels, [float(row["score"]) for row in rows])


def ours(detail, train, test, work):
    model = f"{work}/model.safetensors"
    fit = measure.oneclass("fit", train, "-o", model, "--detail", detail, cache=f"{work}/cache")
    score = measure.oneclass("score", model, test, "--csv", f"{work}/scores.csv")
    return Run(fit, score, score.seconds, auroc(f"{work}/scores.csv"))


def theirs(python, name, train, test, work):
    """Keep the quicker of its two batch sizes."""
    side, runs = (python, Path(__file__).with_name("anomalib_side.py")), []
    fit = measure.command(*side, "fit", name, train, work)
    for size in (1, 32):
        score = measure.command(*side, "score", name, test, work, size)
        loop = float(Path(work, "loop.txt").read_text())
        runs.append(Run(fit, score, loop, auroc(f"{work}/scores.csv")))
    return min(runs, key=lambda run: run.score.seconds)


def main(python, *sets):
    for folder in (Path(name).resolve() for name in sets):
        images = folder / "train/good", folder / "test"
        with tempfile.TemporaryDirectory() as work:
            runs = {detail: ours(detail, *images, work) for detail in DETAILS}
            runs |= {name: theirs(python, name, *images, work) for name in ("AnomalyDINO", "Padim")}
        rows = [
            [
                name,
                f"{run.auroc:.3f}",
                *(f"{s:.1f} s" for s in (run.fit.seconds, run.score.seconds, run.scoring)),
                f"{max(run.fit.peak_gb, run.score.peak_gb):.1f} GB",
                *(run.against(runs[detail]) for detail in DETAILS),
            ]
            for name, run in runs.items()
        ]
        against = [f"both, scoring / {detail}" for detail in DETAILS]
        measure.show([folder.name, "AUROC", "fit", "score", "scoring", "memory", *against], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
