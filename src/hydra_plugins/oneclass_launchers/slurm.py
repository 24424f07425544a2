"""`hydra/launcher=slurm`: Hydra's submitit launcher, such that a killed job costs only itself."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from hydra_plugins.oneclass_launchers._lost import job_config, lost


class SlurmLauncher(Launcher):
    """Given a whole sweep, that launcher stops waiting at the first killed job. So it gets one
    job at a time, `array_parallelism` of them at once."""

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
        with ThreadPoolExecutor(self.parallelism) as pool:
            futures = [
                pool.submit(self.submitter.launch, [overrides], n) for n, overrides in numbered
            ]
        return [
            lost(job_config(self.context, self.config, overrides, n), _reason(error))
            if (error := future.exception())
            else future.result()[0]
            for (n, overrides), future in zip(numbered, futures, strict=True)
        ]


def _reason(error: BaseException) -> str:
    return "Slurm: " + " ".join(str(error).split())[:300]
