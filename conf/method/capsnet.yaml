_target_: oneclass.methods.capsnet.CapsNet
protocol: leave_one_out
image_size: 28
channels: null  # 1, 3, or null for as many as the training images have
score: pp_re  # the main score: pp, re or pp_re
alpha: null  # RE's weight in PP+RE; null: 0.5, or 1 with a single normal class
standardise: true  # put PP and RE on one scale first; false is the slides' raw formula
rounds: 3  # of routing
reconstruction_weight: 5.0e-4
lr: 1.0e-3
batch_size: 64
steps: 400
max_epochs: 50  # fewer steps than that on a small training set
