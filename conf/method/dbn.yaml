_target_: oneclass.methods.generative.DBN
image_size: 28
channels: null  # 1, 3, or null for as many as the training images have
score: reconstruction  # or free_energy
hidden: [256, 128]
lr: 3.0e-3
batch_size: 64
steps: 3000  # shared evenly among the layers
