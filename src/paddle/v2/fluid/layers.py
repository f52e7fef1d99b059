"""Fluid's layers, with the meanings that four of them had until February 2018."""

import inspect
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any

from paddle.fluid import layers as _current
from paddle.fluid.framework import Variable
from paddle.fluid.legacy.arguments import Function, Spelling
from paddle.fluid.legacy.functions import LAYERS, as_old_layer

# With the submodules, which makes this a package as far as imports go.
globals().update({name: value for name, value in vars(_current).items() if name[0] != "_"})
__all__ = _current.__all__
__path__: list[str] = []


def _sequence_expand(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Repeat each row of `x` to the length of an innermost sequence of `y`, whose LoD it takes."""
    return _current.sequence_expand_as(x, y, name)


def _early(name: str, **defaults: Any) -> Function:
    """A layer whose old order of arguments comes first, and that had other defaults."""
    layer = inspect.unwrap(getattr(_current, name))
    early = update_wrapper(partial(layer, **defaults), layer)
    return as_old_layer(early, replace(LAYERS[name], prefer_old=True))


conv2d = _early("conv2d")
conv2d_transpose = _early("conv2d_transpose", bias_attr=False)
edit_distance = _early("edit_distance", normalized=False)
sequence_expand = as_old_layer(_sequence_expand, Spelling())
