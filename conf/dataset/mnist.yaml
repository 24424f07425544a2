_target_: oneclass.datasets.arrays.MNIST
root: null  # files already on disk; null: download them
max_train: null  # a seeded subset of this many images per class
max_test: null
