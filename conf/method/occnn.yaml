_target_: oneclass.methods.occnn.OCCNN
variant: hybrid  # paper, released (the authors' code), or hybrid
sigma: 0.01  # of the noise that stands in for anomalies
lr: 1.0e-4
batch_size: 64
tail_epochs: 5  # with fully connected layers to train (AlexNet, VGG)
steps: 200  # without, and always for the released variant
