"""A stack of scopes for each thread."""

from paddle import _src
from paddle._src.fluid.execution.scope_stack import *
from paddle._src.fluid.execution.scope_stack import __all__

__getattr__ = _src.module_getattr(__name__)
