_target_: hydra_plugins.oneclass_launchers.local.LocalLauncher
gpus: null  # such as [0,2]; null: every visible one
jobs_per_gpu: 1
n_jobs: null  # without GPUs, how many share the cores; null: one per two cores, and at least two
