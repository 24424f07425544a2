_target_: oneclass.backbones.pretrained
name: vit_base_patch14_reg4_dinov2.lvd142m  # with four register tokens
weights: null  # a local file in place of the download
image_size: 392
patch_layers: [blocks.5, blocks.8]
