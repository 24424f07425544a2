"""PatchCore and PaDiM against anomalib's with equal settings, from command to result.

    python -m benchmarks.baselines PYTHON SET_DIR... [--methods patchcore padim] [--images N]

PYTHON has anomalib, and the sets are laid out, as for `benchmarks.against_anomalib`. Both sides are
at their defaults, which agree: the weights, 256 pixels, a coreset of 10%, and PaDiM's 100 channels.
`train` does anomalib's work, and also writes a report. `fit` also cross-fits a threshold.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks import measure
from benchmarks.against_anomalib import auroc

BATCH = 32  # as anomalib's data modules have it


def runs(python, method, folder, work):
    """Each tool's name, its AUROC and the costs of its commands, all with a cold cache."""
    train, test, scores = folder / "train/good", folder / "test", work / "scores.csv"
    side, name = (python, Path(__file__).with_name("anomalib_side.py")), method.title()
    fit = measure.command(*side, "fit", name, train, work)
    score = measure.command(*side, "score", name, test, work, BATCH)
    yield "anomalib", auroc(scores), [fit, score]

    data = "dataset=mvtec", f"dataset.root={folder.parent}"
    output = "logger=none", f"output_dir={work / 'run'}"
    cost = measure.oneclass("train", f"method={method}", *data, *output, cache=work / "cache")
    yield "oneclass train", measure.metrics(work / "run")["auroc"], [cost]

    model = work / "model.safetensors"
    fit = measure.oneclass("fit", train, "--method", method, "-o", model, cache=work / "another")
    score = measure.oneclass("score", model, test, "--csv", scores)
    yield "oneclass fit, score", auroc(scores), [fit, score]


def copy_of(original, images, copy):
    """Copy a set with its first training images, and without masks, which anomalib doesn't get."""
    shutil.copytree(original / "test", copy / "test")
    (copy / "train/good").mkdir(parents=True)
    for path in sorted((original / "train/good").iterdir())[:images]:
        shutil.copy(path, copy / "train/good")
    return copy


def compare(python, method, original, images):
    rows, theirs = [], None
    with tempfile.TemporaryDirectory() as work:
        folder = copy_of(original, images, Path(work, "data", original.name))
        for name, quality, costs in runs(python, method, folder, Path(work)):
            times = sum(c.seconds for c in costs), sum(c.cpu_seconds for c in costs)
            theirs = theirs or times
            shown = (f"{own:.0f} s, {t / own:.1f}x" for own, t in zip(times, theirs, strict=True))
            rows.append([name, f"{quality:.3f}", *shown, f"{max(c.peak_gb for c in costs):.1f} GB"])
    measure.show([f"{method}, {original.name}", "AUROC", "time", "CPU time", "peak memory"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python")
    parser.add_argument("sets", nargs="+", type=Path)
    methods = ["patchcore", "padim"]
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--images", type=int, help="to train on; default: all")
    arguments = parser.parse_args()
    for folder in arguments.sets:
        for method in arguments.methods:
            compare(arguments.python, method, folder.resolve(), arguments.images)


if __name__ == "__main__":
    main()
