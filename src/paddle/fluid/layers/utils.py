"""Nests: lists, tuples and dicts of anything, to any depth. A dict's order is that of its keys."""

from paddle import _src
from paddle._src.fluid.layers.utils import *

__getattr__ = _src.module_getattr(__name__)
