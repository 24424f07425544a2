"""`hydra/launcher=local`: jobs side by side on one machine, each in a process of its own."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, run_job, setup_globals
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from hydra_plugins.oneclass_launchers._lost import job_config, lost


@dataclass(frozen=True)
class Slot:
    gpu: str | None
    threads: int


def share_out[T](slots: Sequence[Slot], jobs: Sequence[Callable[[Slot], T]]) -> list[T]:
    """Run each job in whichever slot is free, so that no slot is double-booked."""
    free: SimpleQueue[Slot] = SimpleQueue()
    for slot in slots:
        free.put(slot)

    def occupy(job: Callable[[Slot], T]) -> T:
        slot = free.get()
        try:
            return job(slot)
        finally:
            free.put(slot)

    pool = ThreadPoolExecutor(len(slots))
    try:
        return list(pool.map(occupy, jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def _visible_gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu.strip() for gpu in visible.split(",") if gpu.strip() not in ("", "-1")]
    import torch

    return [str(index) for index in range(torch.cuda.device_count())]


class LocalLauncher(Launcher):
    def __init__(self, gpus: Sequence[Any] | None, jobs_per_gpu: int, n_jobs: int | None) -> None:
        from oneclass.errors import OneClassError

        for name, count in (
            ("jobs_per_gpu", jobs_per_gpu),
            ("n_jobs", 1 if n_jobs is None else n_jobs),
        ):
            if not isinstance(count, int) or count < 1:
                raise OneClassError(f"hydra.launcher.{name}={count} won't do. Give 1 or more.")
        if isinstance(gpus, int | str):
            raise OneClassError("hydra.launcher.gpus takes a list of ids, such as [0,2].")
        self.gpus, self.jobs_per_gpu, self.n_jobs = gpus, jobs_per_gpu, n_jobs

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.context, self.task, self.config = hydra_context, task_function, config

    def slots(self, jobs: int) -> list[Slot]:
        from joblib import cpu_count  # it knows of affinity and of a container's quota

        cores = cpu_count(only_physical_cores=True)
        gpus: list[str | None] = [*(_visible_gpus() if self.gpus is None else map(str, self.gpus))]
        places = (gpus * self.jobs_per_gpu or [None] * (self.n_jobs or max(2, cores // 2)))[:jobs]
        return [Slot(gpu, max(1, cores // len(places))) for gpu in places]

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        import cloudpickle

        # Jobs fork from a server that has done the imports and has never touched a GPU.
        multiprocessing.set_forkserver_preload(
            ["oneclass.experiments.run", "timm", "sklearn.svm", "wandb"]
        )
        numbered = enumerate(job_overrides, initial_job_idx)
        configs = [job_config(self.context, self.config, overrides, n) for n, overrides in numbered]
        shared = cloudpickle.dumps((Singleton.get_state(), self.context, self.task))
        jobs = [partial(_isolated, shared, config) for config in configs]
        return share_out(self.slots(len(jobs)), jobs)


def _isolated(shared: bytes, config: DictConfig, slot: Slot) -> JobReturn:
    """Run a job in a pool of its own, since one dead worker takes its whole pool down."""
    import cloudpickle

    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        try:
            return cloudpickle.loads(pool.submit(_work, shared, config, slot).result())
        except BrokenProcessPool:
            return lost(config, "Its process was killed, perhaps for want of memory.")


def _work(shared: bytes, config: DictConfig, slot: Slot) -> bytes:
    import cloudpickle
    import threadpoolctl
    import torch

    from oneclass.runtime import process

    process.exit_with_parent()
    if slot.gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = slot.gpu
    torch.set_num_threads(slot.threads)
    threadpoolctl.threadpool_limits(slot.threads)
    state, context, task = cloudpickle.loads(shared)
    Singleton.set_state(state)
    setup_globals()
    # Hydra reloads its plugins' modules here, after which plain pickle disowns their classes.
    return cloudpickle.dumps(
        run_job(task, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    )
