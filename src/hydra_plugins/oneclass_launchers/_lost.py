"""Record the failure of a job that died before it could report."""

from collections.abc import Sequence
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict


def job_config(
    context: HydraContext, sweep: DictConfig, overrides: Sequence[str], number: int
) -> DictConfig:
    config = context.config_loader.load_sweep_config(sweep, list(overrides))
    with open_dict(config):
        config.hydra.job.id = config.hydra.job.num = number
    return config


def lost(config: DictConfig, reason: str) -> JobReturn:
    from oneclass.errors import OneClassError
    from oneclass.experiments.sweep import record_failure

    HydraConfig.instance().set_config(config)
    folder = Path(config.hydra.sweep.dir, str(config.hydra.sweep.subdir))
    record_failure(folder, list(config.hydra.overrides.task), reason)
    return JobReturn(status=JobStatus.FAILED, _return_value=OneClassError(reason))
