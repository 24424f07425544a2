_target_: oneclass.datasets.arrays.Digits
max_train: null  # a seeded subset of this many images per class
max_test: null
