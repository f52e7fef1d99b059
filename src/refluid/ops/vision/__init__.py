"""Operators on images and volumes. All of them take tensors of any strides."""
