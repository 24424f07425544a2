_target_: oneclass.methods.generative.VAE
image_size: 28
channels: null  # 1, 3, or null for as many as the training images have
score: reconstruction  # or elbo
beta: 1.0
widths: [16, 32]
latent: 16
lr: 2.0e-3
batch_size: 64
steps: 1500
