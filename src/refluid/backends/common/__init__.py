"""Kernels in torch calls, which save work on any device."""

from refluid.backends.common import embedding, packing

__all__ = ["embedding", "packing"]
