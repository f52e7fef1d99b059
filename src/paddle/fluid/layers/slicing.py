"""Layers that take a regular part of a tensor, or put a border round one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddle.fluid.framework import Variable
from paddle.fluid.framework.indexing import infer_flags
from paddle.fluid.layer_helper import LayerHelper
from paddle.fluid.layers.variables import Integers, integer_arguments

__all__ = ["slice"]


def slice(input: Variable, axes: Sequence[int], starts: Integers, ends: Integers) -> Variable:
    """Python's `start:end` on each of the axes.

    >>> slice(fluid.data("x", [None, 8]), axes=[1], starts=[2], ends=[-1]).shape
    (-1, 5)
    """
    for bound in (starts, ends):
        if not isinstance(bound, list | tuple | np.ndarray | Variable):
            raise ValueError(f"slice: starts and ends must be lists or Variables, not {bound!r}")
    return _take("slice", input, axes, starts=starts, ends=ends)


def _take(op_type: str, input: Variable, axes: Sequence[int], **bounds: Integers) -> Variable:
    layer = LayerHelper(op_type)
    arguments: dict[str, Any] = {"infer_flags": infer_flags(len(axes), bounds.values())}
    for name, values in bounds.items():
        slot = f"{name.title()}Tensor"
        arguments |= integer_arguments(values, name, slot, f"{slot}List", layer)
    return layer.emit(op_type, Input=input, axes=axes, **arguments)
