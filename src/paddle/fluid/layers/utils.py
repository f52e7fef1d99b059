"""Nests: lists, tuples and dicts of anything, to any depth. A dict's order is that of its keys."""

import sys as _sys
import types as _types

from paddle import _src
from paddle._src.fluid.layers import utils as _utils
from paddle._src.fluid.layers.utils import *

__getattr__ = _src.module_getattr(__name__)


class _Module(_types.ModuleType):
    # Copies of `RNNCell` replace `is_sequence` here for a moment, to make a shape one leaf.
    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "is_sequence":
            setattr(_utils, name, value)


_sys.modules[__name__].__class__ = _Module
