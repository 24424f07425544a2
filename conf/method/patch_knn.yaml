_target_: oneclass.methods.neighbours.PatchKNN
bank_size: 10000  # patches
worst_share: 0.01  # of an image's patches, whose mean distance is its score
