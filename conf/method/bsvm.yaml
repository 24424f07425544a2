_target_: oneclass.methods.svm.BSVM
C: 0.5
sigma: 0.01  # of the noise that is the other class
subsample: ${oc.select:svm_subsample,null}  # fit on at most this many images, drawn by the seed
