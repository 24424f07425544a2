defaults:
  - mahalanobis@whole
  - _self_

_target_: oneclass.methods.auto.Auto
detail: normal  # fast, normal or fine: how closely it looks
whole_offset: -1.5  # in standard deviations; on some parts the whole-image score is at chance
patch:
  _target_: oneclass.methods.memory.Memory
  sample_size: 50000  # patches drawn from the training images
  bank_size: null  # of those, which are kept for each look; null: 8192, 16384 or 32768, by the detail
  worst_share: 0.011  # of the patches looked at, whose mean distance is the patch score
  ridge: 0.5  # of the whitening, in mean eigenvalues
  rarity_power: 2.0  # how strongly the bank prefers rare patches
