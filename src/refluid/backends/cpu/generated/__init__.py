"""Routines that are written as LLVM IR from a formula, without Numba."""
