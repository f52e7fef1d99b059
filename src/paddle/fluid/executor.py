"""Runs programs."""

from paddle import _src
from paddle._src.fluid.execution.executor import *
from paddle._src.fluid.execution.executor import _switch_scope
from paddle._src.fluid.execution.executor import _switch_scope as switch_scope
from paddle._src.fluid.legacy.removed import GLOBALS as _GLOBALS
from paddle._src.fluid.legacy.removed import fetch_var
from paddle._src.fluid.legacy.removed import fetch_var as _fetch_var

__getattr__ = _src.module_getattr(__name__, _GLOBALS)
