"""Fluid under the name that it had until February 2018. It shares all state with `paddle.fluid`."""

import importlib
import sys
from types import ModuleType

from paddle import _src
from paddle import fluid as _fluid
from paddle._src.fluid.legacy.removed import GLOBALS as _GLOBALS
from paddle.fluid import *
from paddle.v2 import _share

for _name, _module in list(vars(_fluid).items()):
    if isinstance(_module, ModuleType) and _module.__name__ == f"paddle.fluid.{_name}":
        _share(f"fluid.{_name}", _module)

# Only the layers differ.
del sys.modules[f"{__name__}.layers"]
globals()["layers"] = importlib.import_module(f"{__name__}.layers")

__getattr__ = _src.module_getattr(__name__, _GLOBALS)
