defaults:
  - mahalanobis@whole
  - patch_knn@patch
  - _self_

_target_: oneclass.methods.neighbours.Auto
