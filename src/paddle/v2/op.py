"""Arithmetic on layers."""

from paddle import _src
from paddle._src.v2.op import *

__getattr__ = _src.module_getattr(__name__)
