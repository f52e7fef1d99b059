"""Decides what goes on the autograd tape."""
