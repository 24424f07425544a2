"""Hydra finds launchers only under `hydra_plugins`. It imports these at every start."""
