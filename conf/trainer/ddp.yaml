defaults:
  - default
  - _self_

devices: auto  # every GPU, or two CPU processes
