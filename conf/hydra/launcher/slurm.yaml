# Every option of Hydra's submitit launcher applies: hydra.launcher.partition=..., and so on.
defaults:
  - submitit_slurm
  - _self_

_target_: hydra_plugins.oneclass_launchers.slurm.SlurmLauncher
timeout_min: 240
array_parallelism: 64
