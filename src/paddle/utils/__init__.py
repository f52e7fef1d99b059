"""Small tools for training scripts."""

from paddle import _src
from paddle._src.plot import Ploter

__all__ = ["Ploter"]

__getattr__ = _src.module_getattr(__name__)
