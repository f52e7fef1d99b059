"""Declares an input of a program."""

from paddle import _src
from paddle._src.fluid.layers.input import data

__getattr__ = _src.module_getattr(__name__)
