"""What a method is fitted with: the device, the seed and the length of training."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt

from oneclass.backbones import Backbone
from oneclass.errors import OneClassError
from oneclass.runtime import hardware, randomness

LossReporter = Callable[[int, float], None]


@dataclass(frozen=True)
class TrainerSettings:
    max_steps: PositiveInt | None = None
    max_epochs: PositiveInt | None = None
    accelerator: hardware.Accelerator = "auto"
    devices: PositiveInt | Literal["auto"] = 1
    checkpoint_seconds: NonNegativeFloat | None = None

    @property
    def device(self) -> torch.device:
        return hardware.pick_device(self.accelerator)

    @property
    def processes(self) -> int:
        gpus = torch.cuda.device_count() if self.device.type == "cuda" else None
        if self.devices == "auto":
            return gpus or 2
        if gpus and self.devices > gpus:
            raise OneClassError(
                f"trainer.devices={self.devices}, but this job has {gpus} GPU(s). Lower it."
            )
        return self.devices


@dataclass
class Training:
    """What a method needs in order to be fitted, and a tally of what was done."""

    settings: TrainerSettings
    backbone: Backbone
    seed: int
    checkpoint: Path | None = None
    report_loss: LossReporter | None = None
    description: str = "Training"
    tally: dict[str, int] = field(default_factory=dict)

    @contextmanager
    def seeded(self) -> Iterator[None]:
        """Seed PyTorch, and restore the caller's random state afterwards. Threads take turns."""
        with randomness.exclusive(self.settings.device), torch.enable_grad(), hardware.repeatable():
            self.reseed(self.seed)
            yield

    def reseed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.settings.device.type == "cuda":
            torch.cuda.manual_seed(seed)
