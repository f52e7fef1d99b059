"""Scalar formulas: what pointwise operators compute, in a form that kernels are generated from."""
