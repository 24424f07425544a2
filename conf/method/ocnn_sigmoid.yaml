defaults:
  - ocnn
  - _self_

activation: sigmoid
