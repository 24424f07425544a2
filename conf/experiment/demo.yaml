# @package _global_
# OC-CNN on the pixels of 8×8 digits, which say more than an ImageNet network's features of them.
defaults:
  - override /method: occnn
  - override /backbone: pixels
  - override /dataset: digits

backbone:
  image_size: 16

method:
  sigma: 1.0  # noise as wide as the normalised pixels, so the boundary closes in on the digits
  lr: 1.0e-3
