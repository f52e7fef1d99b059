"""Decorators that keep a function's name, docstring and signature."""

from paddle import _src
from paddle._src.fluid.wrapped_decorator import *
from paddle._src.fluid.wrapped_decorator import __all__

__getattr__ = _src.module_getattr(__name__)
