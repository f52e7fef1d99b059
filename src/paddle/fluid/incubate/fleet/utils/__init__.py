"""Tools for the scripts of a fleet."""

from paddle import _src

__getattr__ = _src.module_getattr(__name__)
