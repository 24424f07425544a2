defaults:
  - _self_
  - override /backbone@_global_.backbone: dinov2_base_reg

_target_: oneclass.methods.dinomaly.Dinomaly
layers: null  # null: a transformer's middle blocks in two groups; else backbone.patch_layers
depth: 8  # blocks of the decoder
dropout: 0.2  # in the bottleneck
easy_share: 0.9  # of the patches, those rebuilt best, whose gradient is cut to a tenth
worst_share: 0.01  # of the heat map, whose mean is the score
weight_decay: 1.0e-4
lr: 2.0e-3
batch_size: 16
steps: 5000  # the authors take 10000 for all of MVTec AD in one model
