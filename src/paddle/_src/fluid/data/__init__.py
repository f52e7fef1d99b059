"""Turns samples and files into batches of tensors."""
