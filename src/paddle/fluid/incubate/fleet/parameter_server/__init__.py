"""The fleet of workers and parameter servers."""

from paddle import _src

__getattr__ = _src.module_getattr(__name__)
