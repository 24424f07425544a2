"""Steps that the commands which use a detector share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from oneclass.errors import OneClassError
from oneclass.runtime import progress
from oneclass.runtime.progress import printable

if TYPE_CHECKING:
    from oneclass.detector import Detector


def load_detector(path: Path, device: Literal["auto", "cpu", "gpu"]) -> "Detector":
    """Load a detector onto the device that `--device` names."""
    import torch

    from oneclass.detector import Detector

    if device == "gpu" and not torch.cuda.is_available():
        raise OneClassError("PyTorch sees no GPU on this machine. Use --device cpu.")
    return Detector.load(path, device)


def say_each(messages: Sequence[str]) -> int:
    """Print messages that may hold file names, and return their number."""
    for message in messages:
        progress.say(printable(message))
    return len(messages)


def fail_if_incomplete(unreadable: int, missing_pictures: int) -> None:
    """End with an error if any image or picture was lost. All else is written by then."""
    losses = {
        "image(s) could not be read, and have no verdict.": unreadable,
        "picture(s) could not be written; the verdicts stand.": missing_pictures,
    }
    if said := [f"{count} {loss}" for loss, count in losses.items() if count]:
        raise OneClassError(" ".join(said))
