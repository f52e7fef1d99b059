"""Kernels, a folder a kind of device. Importing this registers them with their operators."""

from refluid.backends import common, cpu, cuda

__all__ = ["common", "cpu", "cuda"]
