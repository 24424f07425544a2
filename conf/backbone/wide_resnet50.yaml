_target_: oneclass.backbones.pretrained
name: wide_resnet50_2.racm_in1k
weights: null  # a local file in place of the download
image_size: ${oc.select:method.resnet_size,224}
patch_layers: [layer2, layer3]
