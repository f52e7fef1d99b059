"""The quantizer of 2018."""

from paddle import _src
from paddle.fluid.contrib.quantize.quantize_transpiler import QuantizeTranspiler

__getattr__ = _src.module_getattr(__name__)
