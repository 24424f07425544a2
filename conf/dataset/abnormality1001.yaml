_target_: oneclass.datasets.abnormality.Abnormality1001
protocol: paired
root: null  # null: its folder under ONECLASS_DATA_DIR
voc_root: null  # PASCAL VOC 2012; null: look in root, else download it
max_train: null  # a seeded subset of this many images per class
max_test: null
