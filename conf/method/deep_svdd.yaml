_target_: oneclass.methods.deep_svdd.DeepSVDD
image_size: 28
channels: null  # 1, 3, or null for as many as the training images have
objective: one_class  # or soft_boundary
nu: 0.1  # of the soft boundary
widths: [8, 4]
latent: 32
contrast_norm: true
weight_decay: 1.0e-6
pretraining_share: 0.5  # of the steps, as an autoencoder
pretraining_lr: 1.0e-3
lr: 1.0e-4
batch_size: 200
steps: 1200
