"""`oneclass fit` and `score` against anomalib, from command to result.

    python -m venv .venv-anomalib && .venv-anomalib/bin/pip install 'anomalib==2.9.*'
    python -m benchmarks.against_anomalib .venv-anomalib/bin/python SET_DIR...

Each set is laid out as MVTec's are: `train/good/`, `test/good/` and `test/<defect>/`.
anomalib has two default batch sizes: `predict` takes 1 image, and its data modules 32. Both are
tried on the first set.
`benchmarks.baselines` sets PatchCore and PaDiM beside anomalib's.
Run it twice if the weights have yet to be downloaded.
"""

import argparse
import csv
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from sklearn.metrics import roc_auc_score

from benchmarks import measure

DETAILS = "normal", "fast"
RIVALS = "AnomalyDINO", "Padim"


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


def theirs(python, name, train, test, work, batch_sizes):
    """Return the quickest of these batch sizes, and its run."""
    side, runs = (python, Path(__file__).with_name("anomalib_side.py")), {}
    fit = measure.command(*side, "fit", name, train, work)
    for size in batch_sizes:
        score = measure.command(*side, "score", name, test, work, size)
        loop = float(Path(work, "loop.txt").read_text())
        runs[size] = Run(fit, score, loop, auroc(f"{work}/scores.csv"))
    return min(runs.items(), key=lambda item: item[1].score.seconds)


def mean_of(runs):
    def mean_cost(costs):
        return measure.Cost(fmean(c.seconds for c in costs), max(c.peak_gb for c in costs), "")

    fits, scores = [run.fit for run in runs], [run.score for run in runs]
    figures = fmean(run.scoring for run in runs), fmean(run.auroc for run in runs)
    return Run(mean_cost(fits), mean_cost(scores), *figures)


def show(title, runs):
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
    measure.show([title, "AUROC", "fit", "score", "scoring", "memory", *against], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python")
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--rivals", nargs="+", choices=RIVALS, default=RIVALS)
    arguments = parser.parse_args()
    batch_sizes, by_set = {name: [1, 32] for name in arguments.rivals}, []
    for folder in map(Path.resolve, arguments.sets):
        images = folder / "train/good", folder / "test"
        with tempfile.TemporaryDirectory() as work:
            runs = {detail: ours(detail, *images, work) for detail in DETAILS}
            for name, sizes in batch_sizes.items():
                quickest, runs[name] = theirs(arguments.python, name, *images, work, sizes)
                batch_sizes[name] = [quickest]
        show(folder.name, runs)
        by_set.append(runs)
    if len(by_set) > 1:
        show("mean", {name: mean_of([runs[name] for runs in by_set]) for name in by_set[0]})


if __name__ == "__main__":
    main()
