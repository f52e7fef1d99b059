"""Fluid's layers, with the meanings that four of them had until February 2018."""

import inspect
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any

from paddle import _src
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.spellings import Function
from paddle._src.fluid.layers.spellings import accepts_2018
from paddle.fluid import layers as _current

# With the submodules, which makes this a package as far as imports go.
globals().update({name: value for name, value in vars(_current).items() if name[0] != "_"})
__all__ = _current.__all__
__path__: list[str] = []


def _sequence_expand(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Repeat each row of `x` to the length of an innermost sequence of `y`, whose LoD it takes."""
    return _current.sequence_expand_as(x, y, name)


def _early(name: str, **defaults: Any) -> Function:
    """A layer whose old order of arguments comes first, and that had other defaults."""
    current = getattr(_current, name)
    layer = inspect.unwrap(current)
    early = update_wrapper(partial(layer, **defaults), layer)
    return replace(current.spelling, prefer_old=True)(early)


conv2d = _early("conv2d")
conv2d_transpose = _early("conv2d_transpose", bias_attr=False)
edit_distance = _early("edit_distance", normalized=False)
sequence_expand = accepts_2018()(_sequence_expand)

__getattr__ = _src.module_getattr(__name__)
