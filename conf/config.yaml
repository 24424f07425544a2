defaults:
  - _self_
  - backbone: dinov2_small  # before the method, which may bring its own
  - method: occnn
  - dataset: digits
  - protocol: default
  - trainer: default
  - logger: wandb
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
targets: null  # such as [cat,ship]; null: every class that the protocol offers
precision: auto  # of the frozen trunk: float32, bfloat16, int8 (DINOv2 only), or auto for the fastest
save_detectors: false  # also write one calibrated detector per target
false_alarm_rate: 0.05  # of those detectors, and of `oneclass fit`
save_maps: false  # also write each target's heat maps, as maps/<target>.npz
output_dir: null  # null: a new folder under outputs/, or under multirun/ for a sweep
overwrite: false  # replace results of other settings that output_dir already holds
cache_dir: null  # null: ONECLASS_CACHE_DIR, else your user cache folder
cache_max_gb: 20

hydra:
  run:
    dir: ${first_set:${output_dir},outputs/${now:%Y-%m-%d/%H-%M-%S-%f}}
  sweep:
    dir: ${first_set:${output_dir},multirun/${now:%Y-%m-%d/%H-%M-%S-%f}}
    # Named for its settings and not its place in the sweep, so a sweep can grow and be continued.
    subdir: ${job_folder:}
  output_subdir: null  # the run writes its own config, once it knows that the folder is free
  job:
    name: oneclass
    chdir: false
  callbacks:
    sweep:
      _target_: oneclass.experiments.sweep.Sweep
  help:
    app_name: oneclass train
    header: "Run an experiment: oneclass train method=occnn backbone=vgg16 dataset=cifar10 [-m] [--plugin FILE]"
