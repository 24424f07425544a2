"""The whole OC-CNN command on a cold cache, against the paper's loop.

    python -m benchmarks.occnn CIFAR10_DIR

The loop would take well over an hour on two cores, so a few of its steps and one scoring batch are
timed and multiplied out. Its start-up and its decoding are left out, in its favour.
"""

import sys
import tempfile
import time

import torch
import torchvision

from benchmarks import measure, textbook

TARGETS, STEPS, TEST_IMAGES, BATCH, TIMED_STEPS = 3, 100, 500, 64, 3


def papers_loop(device, batch=BATCH, steps=TIMED_STEPS):
    """Seconds per step and per scored image. Neither depends on the weights' or pixels' values."""
    model = textbook.OCCNN(torchvision.models.vgg16()).to(device)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-4)
    images = torch.randn(batch, 3, 224, 224, device=device)

    def step(x):
        optimizer.zero_grad()
        loss = model.loss(x)
        loss.backward()
        optimizer.step()
        return loss.item()

    step(images if device == "cuda" else images[:2])  # Adam's state and cuDNN's plans are made once
    start = time.perf_counter()
    for _ in range(steps):
        step(images)
    middle = time.perf_counter()
    with torch.no_grad():
        model(images).cpu()
    return (middle - start) / steps, (time.perf_counter() - middle) / batch


def main(root):
    with tempfile.TemporaryDirectory() as scratch:
        ours = measure.oneclass(
            *("train", "method=occnn", "backbone=vgg16", "dataset=cifar10", f"dataset.root={root}"),
            *("targets=[airplane,cat,ship]", "dataset.max_train=200", "dataset.max_test=50"),
            *(f"trainer.max_steps={STEPS}", f"output_dir={scratch}/run"),
            cache=f"{scratch}/cache",
        )
        result = measure.metrics(f"{scratch}/run")
    step, image = papers_loop("cuda" if torch.cuda.is_available() else "cpu")
    plain = TARGETS * (STEPS * step + TEST_IMAGES * image)
    spent = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in result["seconds"].items())
    measure.show(
        ["", "time", "of which", "peak memory", "AUROC"],
        [
            ["paper's loop", f"{plain:.0f} s", f"{step:.1f} s a step", "", ""],
            [
                "oneclass",
                f"{ours.seconds:.0f} s",
                spent,
                f"{ours.peak_gb:.1f} GB",
                f"{result['auroc']:.3f}",
            ],
            ["ratio", f"{plain / ours.seconds:.1f}x", "", "", ""],
        ],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
