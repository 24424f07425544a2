_target_: oneclass.datasets.folder.Folder
root: null  # DIR/<class>/ or DIR/{train,test}/<class>/
max_train: null  # a seeded subset of this many images per class
max_test: null
