_target_: oneclass.backbones.pretrained
name: alexnet
weights: null  # a local file in place of the download
image_size: 224
patch_layers: [features.11]
