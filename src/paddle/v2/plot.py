"""Curves of costs."""

from paddle.utils.plot import Ploter

__all__ = ["Ploter"]
