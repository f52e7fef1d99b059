"""Rewrites of a graph that are not fusions, a file each."""
