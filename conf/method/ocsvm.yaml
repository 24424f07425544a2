_target_: oneclass.methods.svm.OCSVM
kernel: auto  # linear, rbf, or auto: linear on a network's features and rbf on pixels
nu: 0.5
width: 0.5  # of the RBF kernel, as a share of the training features' RMS distance from their mean
gamma: null  # of the RBF kernel, in place of that
subsample: ${oc.select:svm_subsample,null}  # fit on at most this many images, drawn by the seed
