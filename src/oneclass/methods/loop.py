"""Run a method through Lightning's Trainer."""

import math
import signal
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

from oneclass.errors import OneClassError
from oneclass.methods.context import Training
from oneclass.runtime import distributed, files, process, progress

_LARGE_BYTES = 32 * 2**20  # of one layer's weights, as in VGG's fc7
_RELEASE_SECONDS = 3  # seldom enough that faulting the pages in again costs little


def train(method: LightningModule, training: Training, steps: int) -> None:
    """Train a method for so many steps, continuing from its checkpoint if there is one."""
    parameters = sum(p.numel() for p in method.parameters() if p.requires_grad)
    training.tally = {"steps": steps, "trainable_parameters": parameters}
    callbacks: list[Callback] = [_SeedEachStep(training), _StopOnNaN(), _Progress(training, steps)]
    if any(p.requires_grad and p.nbytes > _LARGE_BYTES for p in method.parameters()):
        callbacks.append(_ReleaseMemory())
    if training.checkpoint:
        # By default, seldom enough that writing takes a few percent of the time.
        seconds = training.settings.checkpoint_seconds
        seconds = max(20, parameters / 4e5) if seconds is None else seconds
        callbacks.append(_Checkpoint(training.checkpoint, seconds))
    process.release_memory()
    with progress.silenced("pytorch_lightning", "lightning_fabric"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        options = {"max_steps": steps, "callbacks": callbacks}
        trainer = _trainer(training.settings.device, distributed.world_size(), **options)
        _run(trainer, method, _resumable(training))
    # The Trainer lives on in reference cycles. For VGG16 it would hold on to two gigabytes.
    for optimizer in trainer.optimizers:
        optimizer.zero_grad()
        optimizer.state.clear()
        optimizer.param_groups.clear()
    process.release_memory()


def _resumable(training: Training) -> Path | None:
    if not (training.checkpoint and training.checkpoint.exists()):
        return None
    try:
        step = torch.load(training.checkpoint, "cpu", weights_only=True, mmap=True)["global_step"]
    except Exception:  # whatever the damage, starting over is the remedy
        progress.say(f"{training.checkpoint} is damaged, so training starts over.")
        return None
    progress.say(f"{training.description}: continuing from step {step}.")
    return training.checkpoint


def _trainer(device: torch.device, processes: int, **options: Any) -> Trainer:
    if processes > 1:
        # Methods that train in phases leave some parameters idle in each.
        options |= {"devices": processes, "strategy": DDPStrategy(find_unused_parameters=True)}
    else:
        options |= {"devices": [device.index] if device.type == "cuda" else 1}
    return Trainer(
        accelerator=device.type,
        plugins=[LightningEnvironment()],  # a Slurm job is not to be taken for a cluster
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
        **options,
    )


def _run(trainer: Trainer, method: LightningModule, checkpoint: Path | None) -> None:
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit(method, ckpt_path=checkpoint, weights_only=True)
    except SystemExit:
        # Lightning exits with 0 on SIGTERM, and on Ctrl-C it exits and goes deaf to the next one.
        if trainer.received_sigterm:
            raise SystemExit(128 + signal.SIGTERM) from None
        with suppress(ValueError, TypeError):
            signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from None


class _SeedEachStep(Callback):
    """Seeds each step, so that a continued training draws what an unbroken one would have."""

    def __init__(self, training: Training) -> None:
        self.training = training

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.training.reseed(
            hash((self.training.seed, trainer.global_step, distributed.rank())) % 2**32
        )


def _reads_loss(trainer: Trainer) -> bool:
    """Whether to read this step's loss. Most are skipped, since reading makes a GPU wait."""
    return trainer.global_step % 10 == 0 or trainer.global_step in (1, trainer.max_steps)


class _StopOnNaN(Callback):
    """Ends the training with an error once the loss is not finite."""

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        if _reads_loss(trainer) and not math.isfinite(outputs["loss"]):
            raise OneClassError(
                f"The loss turned NaN or infinite by step {trainer.global_step}. Lower method.lr."
            )


class _ReleaseMemory(Callback):
    """Hands freed memory back now and then.

    A large gradient is aligned to a huge page, and so seldom fits the hole that the last one left.
    """

    def __init__(self) -> None:
        self.last = time.monotonic()

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if time.monotonic() - self.last > _RELEASE_SECONDS:
            process.release_memory()
            self.last = time.monotonic()


class _Progress(Callback):
    """Shows the time left, and reports the loss."""

    def __init__(self, training: Training, steps: int) -> None:
        self.training, self.steps = training, steps

    def on_train_start(self, trainer: Trainer, _: LightningModule) -> None:
        options = {"initial": trainer.global_step, "disable": distributed.rank() > 0}
        self.bar = progress.bar(self.training.description, self.steps, "step", **options)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        self.bar.update()
        if _reads_loss(trainer):
            loss = float(outputs["loss"])
            self.bar.set_postfix(loss=f"{loss:.3g}", refresh=False)
            if self.training.report_loss:
                self.training.report_loss(trainer.global_step, loss)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.bar.close()

    def on_exception(self, *_: Any, **__: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()


class _Checkpoint(Callback):
    """Saves a checkpoint every so many seconds. Lightning's own is not always atomic."""

    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.seconds, self.last = path, seconds, time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        due = time.monotonic() - self.last >= self.seconds
        if not trainer.strategy.broadcast(due) or trainer.global_step == trainer.max_steps:
            return
        if distributed.rank() == 0:
            with files.atomic(self.path) as scratch:
                trainer.save_checkpoint(scratch)
        else:
            trainer.save_checkpoint(self.path)  # writes nothing here, but all must call it
        self.last = time.monotonic()
