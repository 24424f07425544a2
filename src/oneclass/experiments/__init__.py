"""Protocols, one run and its folder, and sweeps."""
