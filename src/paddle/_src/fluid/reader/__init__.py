"""Loaders, which make batches ahead of the training loop."""
