defaults:
  - _self_
  - override /backbone@_global_.backbone: resnet18

_target_: oneclass.methods.padim.PaDiM
layers: null  # null: the stages of stride 4, 8 and 16; without those, backbone.patch_layers
dimensions: 100  # channels, drawn at random; the paper takes 550 of wide_resnet50
ridge: 0.01  # added to each covariance's diagonal
resnet_size: 256  # the default of backbone.image_size on resnet18 and wide_resnet50
