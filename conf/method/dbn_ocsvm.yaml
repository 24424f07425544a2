defaults:
  - dbn@embedding
  - ocsvm@scorer
  - _self_

_target_: oneclass.methods.embedded.Embedded
scorer:
  kernel: rbf
