defaults:
  - vae
  - _self_

beta: 4.0
