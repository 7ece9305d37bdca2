"""Explicit feasible sets. Each is a linear-maximization oracle."""
