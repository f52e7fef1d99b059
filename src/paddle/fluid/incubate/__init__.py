"""Parts of Fluid that were still settling in 1.8."""

from paddle import _src

__getattr__ = _src.module_getattr(__name__)
