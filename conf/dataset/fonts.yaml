_target_: oneclass.datasets.fonts.Fonts
protocol: novel_set
root: null  # a folder of font files; null: the fonts that ship with matplotlib
characters: null  # null: GB 2312 if every font is Chinese, else Latin, Greek and Cyrillic
max_train: null  # a seeded subset of this many images per class
max_test: null
