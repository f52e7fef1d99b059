"""The kinds of fleet."""

from paddle import _src
from paddle._src.fluid.fleet.base import Mode

__all__ = ["Mode"]

__getattr__ = _src.module_getattr(__name__)
