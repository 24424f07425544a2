_target_: oneclass.backbones.pretrained
name: null  # any timm model, such as resnet50.a1_in1k
weights: null  # a local file in place of the download
image_size: null  # null: the size that it was trained at
patch_layers: null  # null: its last stage but one
