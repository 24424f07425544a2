_target_: oneclass.methods.svm.SVDD
nu: 0.5  # the slack is C = 1/(nu n), so this is C = 2/n
subsample: ${oc.select:svm_subsample,null}  # fit on at most this many images, drawn by the seed
