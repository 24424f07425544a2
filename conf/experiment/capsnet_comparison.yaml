# @package _global_
# With -m: the slides' comparison under one protocol, with each method at its own defaults.
defaults:
  - override /method: capsnet
  - override /backbone: pixels
  - override /dataset: mnist
  - override /protocol: leave_one_out

svm_subsample: 10000  # a kernel matrix cannot hold all 54,000 images

hydra:
  sweeper:
    params:
      method: capsnet,ocsvm,deep_svdd,vae,beta_vae,vae_ocsvm,dbn,dbn_ocsvm,anogan,adgan,anodm
