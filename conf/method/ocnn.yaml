_target_: oneclass.methods.ocnn.OCNN
activation: linear  # linear, sigmoid or relu
hidden: 32
nu: 0.04
lr: 1.0e-3
batch_size: 256
steps: 200
