_target_: oneclass.methods.svm.OCSVM
kernel: auto  # linear, rbf, or auto: linear on a network's features and rbf on pixels
nu: 0.5
gamma: null  # of the RBF kernel; null: 1 / the training features' total variance
subsample: ${oc.select:svm_subsample,null}  # fit on at most this many images, drawn by the seed
