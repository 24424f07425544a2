"""`hydra/launcher=slurm`: Hydra's submitit launcher, such that a killed job costs only itself."""

from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from hydra_plugins.oneclass_launchers._lost import job_config, lost


class SlurmLauncher(Launcher):
    """Submits each job apart, `array_parallelism` of them at once.

    Given a whole sweep, submitit's launcher would stop waiting at the first killed job.
    """

    def __init__(self, **options: Any) -> None:
        from hydra_plugins.hydra_submitit_launcher import submitit_launcher

        self.parallelism = options["array_parallelism"]
        self.submitter = submitit_launcher.SlurmLauncher(**options)

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.context, self.config = hydra_context, config
        self.submitter.setup(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        import shutil

        from oneclass.errors import OneClassError

        if not shutil.which("sbatch"):
            raise OneClassError(
                "There is no sbatch here. Start on a Slurm node, or use hydra/launcher=local."
            )
        numbered = list(enumerate(job_overrides, initial_job_idx))
        # This pool's threads are daemons, so Ctrl-C ends the waiting and submits nothing more.
        with ThreadPool(min(self.parallelism, len(numbered))) as pool:
            outcomes = pool.starmap(self._submit_and_wait, numbered, chunksize=1)
        return [
            outcome
            if isinstance(outcome, JobReturn)
            else lost(job_config(self.context, self.config, overrides, n), outcome)
            for (n, overrides), outcome in zip(numbered, outcomes, strict=True)
        ]

    def _submit_and_wait(self, number: int, overrides: Sequence[str]) -> JobReturn | str:
        try:
            return self.submitter.launch([overrides], number)[0]
        except Exception as error:
            return "Slurm: " + " ".join(str(error).split())[:300]
