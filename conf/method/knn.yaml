_target_: oneclass.methods.neighbours.KNN
k: 2
