# @package _global_
defaults:
  - override /method: occnn
  - override /backbone: resnet18
  - override /dataset: digits

dataset:
  max_train: 80
  max_test: 20
