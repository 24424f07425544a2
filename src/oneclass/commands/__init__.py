"""One module per command of `oneclass`, each with a `run`. They import PyTorch only once the
arguments have been checked."""
