defaults:
  - beta_vae@embedding
  - _self_

_target_: oneclass.methods.embedded.AnoDM
alpha: 0.5  # the reconstruction error's weight, once both parts are standardised
k: 5  # neighbours in the map
map_size: 2000  # training images in the map
perplexity: 30
