_target_: oneclass.methods.gan.AnoGAN
image_size: 28
channels: null  # 1, 3, or null for as many as the training images have
widths: [16, 32]
latent: 32
lr: 1.0e-3
batch_size: 64
steps: 1500
starts: 256  # each image sets out from the closest of these
search_steps: 50
search_lr: 0.2
feature_weight: 0.1
