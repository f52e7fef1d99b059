"""Operators of click models, tree retrieval and text matching."""
