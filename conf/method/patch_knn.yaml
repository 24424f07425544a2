_target_: oneclass.methods.neighbours.PatchKNN
sample_size: 50000  # patches drawn from the training images
bank_size: 5000  # the means that they are merged into; from sample_size up, none is merged
worst_share: 0.01  # of an image's patches, whose mean distance is its score
