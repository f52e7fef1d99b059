"""Kernels, a folder a kind of device. Importing this registers them with their operators."""

from refluid.backends import common, cpu

__all__ = ["common", "cpu"]
