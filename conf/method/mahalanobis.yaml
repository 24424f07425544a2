_target_: oneclass.methods.gaussian.Mahalanobis
ridge: 1.0  # in mean eigenvalues
