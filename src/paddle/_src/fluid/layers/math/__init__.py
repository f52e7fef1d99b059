"""Pointwise functions, matmuls and reductions."""
