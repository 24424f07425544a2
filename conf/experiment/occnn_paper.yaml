# @package _global_
# With -m: the nine columns of the OC-CNN paper's tables. Choose backbone= and dataset= freely.
defaults:
  - override /backbone: vgg16
  - override /dataset: abnormality1001

hydra:
  sweeper:
    params:
      method: ocsvm,bsvm,mpm,svdd,ocnn_linear,ocnn_sigmoid,ocnn_relu,occnn,ocsvm_plus
