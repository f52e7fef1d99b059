"""Model compression."""

from paddle import _src
from paddle.fluid.contrib.slim import quantization

__getattr__ = _src.module_getattr(__name__)
