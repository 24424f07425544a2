"""A step of Sabour's CapsNet at batch 64 through the real command, against the textbook step.

python -m benchmarks.capsnet
"""

import tempfile
import time

import torch

from benchmarks import measure, textbook

BATCH, STEPS, TEXTBOOK_STEPS = 64, 100, 12


def textbook_step(einsum, device, batch=BATCH, steps=TEXTBOOK_STEPS):
    model = textbook.CapsNet(classes=9, einsum=einsum).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    images, labels = torch.rand(batch, 1, 28, 28).to(device), torch.randint(9, (batch,)).to(device)
    for step in range(-2, steps):
        if step == 0:  # two steps to warm up
            start = time.perf_counter()
        optimizer.zero_grad()
        loss = model.loss(images, labels)
        loss.backward()
        optimizer.step()
        loss.item()
    return (time.perf_counter() - start) / steps


def our_step():
    """The run's own fitting time, with the model's set-up, checkpoints and W&B left in."""
    with tempfile.TemporaryDirectory() as scratch:
        measure.oneclass(
            *(
                "train",
                "experiment=capsnet_slides",
                "dataset=digits",
                "targets=[0]",
                "method.standardise=false",
            ),
            *(f"trainer.max_steps={STEPS}", f"output_dir={scratch}/run"),
            cache=f"{scratch}/cache",
        )
        return measure.metrics(f"{scratch}/run")["seconds"]["fit"] / STEPS


def main():
    ours, device = our_step(), "cuda" if torch.cuda.is_available() else "cpu"
    steps = {
        "textbook": textbook_step(False, device),
        "textbook, votes by einsum": textbook_step(True, device),
        "oneclass": ours,
    }
    rows = [
        [name, f"{s:.3f} s", f"{BATCH / s:.0f}", f"{s / ours:.1f}x"] for name, s in steps.items()
    ]
    measure.show(["", "step", "images a second", "against ours"], rows)


if __name__ == "__main__":
    main()
