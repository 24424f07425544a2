"""What a table, a target and a sweep's job cost beyond their real work, W&B offline included.

python -m benchmarks.overheads CIFAR10_DIR
"""

import sys
import tempfile
from pathlib import Path

from benchmarks import inputs, measure


def nine_columns(root, scratch):
    data = "backbone=resnet18", "dataset=cifar10", f"dataset.root={root}"
    data += "dataset.max_train=200", "dataset.max_test=50"
    cache = scratch / "cache"
    measure.oneclass("train", "method=knn", *data, f"output_dir={scratch}/cold", cache=cache)
    extraction = measure.metrics(scratch / "cold")["seconds"]["features"]
    table = measure.oneclass(
        "train", "-m", "experiment=occnn_paper", *data, f"output_dir={scratch}/nine", cache=cache
    )
    print(table.output[table.output.rindex("method  ") :])
    return [
        ["extracting 2,500 images with ResNet-18", f"{extraction:.0f} s"],
        [
            "nine columns, ten targets, warm cache",
            f"{table.seconds:.0f} s, {table.seconds / extraction:.2f}x the extraction",
        ],
    ]


def per_target(scratch):
    """With one step on 8×8 pixels, nearly all that a further target costs is fixed."""
    root = inputs.class_folders(scratch / "classes", classes=100, each=5, size=(32, 32))
    common = (
        "train",
        "method=occnn",
        "backbone=pixels",
        "backbone.image_size=8",
        "trainer.max_steps=1",
    )
    common += "dataset=folder", f"dataset.root={root}"
    one, all_ = (
        measure.oneclass(
            *common,
            f"targets={targets}",
            f"output_dir={scratch}/targets{i}",
            cache=scratch / "cache",
        )
        for i, targets in enumerate(("[0]", "null"))
    )
    return [["each further target, up to 100", f"{(all_.seconds - one.seconds) / 99:.3f} s"]]


def per_job(scratch):
    common = "train", "-m", "method=knn", "backbone=pixels", "targets=[0]", "dataset.max_test=10"
    few, many = (
        measure.oneclass(
            *common,
            f"seed=range({jobs})",
            f"output_dir={scratch}/jobs{jobs}",
            cache=scratch / "cache",
        )
        for jobs in (10, 100)
    )
    return [
        [
            "each further job, up to 100, its work included",
            f"{(many.seconds - few.seconds) / 90:.2f} s",
        ],
        ["peak memory of 10 jobs, of 100 jobs", f"{few.peak_gb:.2f} GB, {many.peak_gb:.2f} GB"],
    ]


def main(root=None):
    with tempfile.TemporaryDirectory() as scratch:
        rows = nine_columns(root, Path(scratch)) if root else []
        measure.show(["", "cost"], rows + per_target(Path(scratch)) + per_job(Path(scratch)))


if __name__ == "__main__":
    main(*sys.argv[1:])
