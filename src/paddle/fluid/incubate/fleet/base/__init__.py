"""What the two kinds of fleet share."""

from paddle import _src

__getattr__ = _src.module_getattr(__name__)
