defaults:
  - ocnn
  - _self_

activation: relu
