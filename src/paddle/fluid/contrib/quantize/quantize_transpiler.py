"""Quantizes a program in place."""

from paddle import _src
from paddle._src.fluid.contrib.quantization.transpiler import QuantizeTranspiler

__getattr__ = _src.module_getattr(__name__)
