_target_: oneclass.backbones.pixels
image_size: 28
channels: null  # 1, 3, or null for as many as the training images have
