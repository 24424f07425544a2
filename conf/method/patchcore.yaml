defaults:
  - _self_
  - override /backbone@_global_.backbone: wide_resnet50

_target_: oneclass.methods.patchcore.PatchCore
layers: null  # such as [layer2,layer3]; null: backbone.patch_layers
coreset_share: 0.1  # of all training patches, which are kept
neighbours: 9  # in the bank, which weight the score; 1: no weight
resnet_size: 256  # the default of backbone.image_size on resnet18 and wide_resnet50
