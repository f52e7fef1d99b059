"""The protobuf classes of the program format."""

from paddle import _src

__getattr__ = _src.module_getattr(__name__)
