"""Loops, branches, tensor arrays, rank tables and beam search."""
