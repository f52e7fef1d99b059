"""Small tools for training scripts."""

from paddle.utils.plot import Ploter

__all__ = ["Ploter"]
