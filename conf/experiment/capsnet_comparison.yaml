# @package _global_
# With -m: the slides' comparison, with each method at its own default schedule.
defaults:
  - capsnet_slides
  - _self_

trainer:
  max_epochs: null
