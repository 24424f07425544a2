_target_: oneclass.methods.gan.ADGAN
image_size: 28
channels: null  # 1, 3, or null for as many as the training images have
widths: [16, 32]
latent: 32
lr: 1.0e-3
batch_size: 64
steps: 1500
starts: 8
search_steps: 5
search_lr: 0.25
generator_lr: 5.0e-5
