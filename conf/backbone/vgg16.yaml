_target_: oneclass.backbones.pretrained
name: vgg16.tv_in1k
weights: null  # a local file in place of the download
image_size: 224
patch_layers: [features.22, features.29]
