defaults:
  - ocnn
  - _self_

activation: linear
