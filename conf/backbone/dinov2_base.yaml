_target_: oneclass.backbones.pretrained
name: vit_base_patch14_dinov2.lvd142m
weights: null  # a local file in place of the download
image_size: 224
patch_layers: [blend]  # blocks 9 and 12, added; or any of its layers, such as [norm]
