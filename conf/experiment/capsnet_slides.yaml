# @package _global_
# The full-length recipe, meant for a GPU. Alone it trains CapsNet; with -m, the slides' whole
# comparison under one protocol. trainer.max_steps=N shortens it.
defaults:
  - override /method: capsnet
  - override /backbone: pixels
  - override /dataset: mnist
  - override /protocol: leave_one_out

trainer:
  max_epochs: 50

svm_subsample: 10000  # a kernel matrix cannot hold all 54,000 images

hydra:
  sweeper:
    params:
      method: capsnet,ocsvm,deep_svdd,vae,beta_vae,vae_ocsvm,dbn,dbn_ocsvm,anogan,adgan,anodm
