"""Loops, branches and the values that they pass around."""

from paddle import _src
from paddle._src.fluid.layers.control_flow import *
from paddle._src.fluid.layers.control_flow import (
    BlockGuard,
    __all__,
    equal,
    greater_equal,
    greater_than,
    less_equal,
    less_than,
    logical_and,
    logical_not,
    logical_or,
    not_equal,
)
from paddle._src.fluid.legacy.parallel_do import ParallelDo

__getattr__ = _src.module_getattr(__name__)
