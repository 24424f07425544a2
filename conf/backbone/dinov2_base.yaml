_target_: oneclass.backbones.pretrained
name: vit_base_patch14_dinov2.lvd142m
weights: null  # a local file in place of the download
image_size: 224
patch_layers: [6+8+9+12]  # those blocks, added; or any of its layers, such as [norm]
