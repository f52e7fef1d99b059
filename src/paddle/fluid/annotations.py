"""Marks functions that have been replaced."""

from paddle import _src
from paddle._src.fluid.annotations import deprecated

__getattr__ = _src.module_getattr(__name__)
