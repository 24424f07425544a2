# @package _global_
# The full-length recipe with Sabour's network, meant for a GPU. Alone it trains CapsNet; with -m,
# the slides' whole comparison. trainer.max_steps=N shortens it.
defaults:
  - capsnet_comparison
  - _self_

trainer:
  max_epochs: 50

capsnet_defaults:
  width: 256
  lr: 1.0e-3
  batch_size: 64
