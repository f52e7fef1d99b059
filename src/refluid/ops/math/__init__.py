"""Arithmetic, activations, reductions and matrix products."""
