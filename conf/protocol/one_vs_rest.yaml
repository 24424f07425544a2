name: one_vs_rest
