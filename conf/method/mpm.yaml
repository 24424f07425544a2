_target_: oneclass.methods.mpm.MPM
alpha: 1.0e-4
components: 1000
ridge: 1.0  # added to S, in mean eigenvalues; 0 is the paper's
