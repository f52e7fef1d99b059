"""Quantization: in training, after it, and of the weights alone."""
