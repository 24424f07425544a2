_target_: oneclass.methods.capsnet.CapsNet
protocol: leave_one_out
image_size: 28
channels: null  # 1, 3, or null for as many as the training images have
score: pp_re  # the main score: pp, re or pp_re
alpha: null  # RE's weight in PP+RE; null: 0.5, or 1 with a single normal class
standardise: true  # put PP and RE on one scale first; false is the slides' raw formula
width: ${oc.select:capsnet_defaults.width,32}  # channels of both convolutions; Sabour: 256
rounds: 3  # of routing
reconstruction_weight: 1.0e-2  # Sabour: 5.0e-4
outlier_share: 0.25  # of each batch, spliced from two classes and taught as neither; Sabour: 0
lr: ${oc.select:capsnet_defaults.lr,3.0e-3}  # Sabour: 1.0e-3
decoder_lr: 3.0e-3
anneal: true  # warm both rates up, and lower them to 0 at the end
batch_size: ${oc.select:capsnet_defaults.batch_size,32}
steps: 4000
max_epochs: 50  # fewer steps than that on a small training set
