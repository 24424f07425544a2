_target_: oneclass.datasets.visa.VisA
protocol: paired
root: null  # null: its folder under ONECLASS_DATA_DIR
split_file: split_csv/1cls.csv  # from the unpacked archive's top, or absolute
max_train: null  # a seeded subset of this many images per class
max_test: null
