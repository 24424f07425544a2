_target_: oneclass.datasets.folder.FounderType200
protocol: novel_set
root: null  # null: its folder under ONECLASS_DATA_DIR
max_train: null  # a seeded subset of this many images per class
max_test: null
