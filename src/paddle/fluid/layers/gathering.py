"""Layers that read and write a tensor at indices that are data."""

import numpy as np

from paddle.fluid.framework import Variable
from paddle.fluid.layer_helper import emit
from paddle.fluid.layers.arguments import INTEGERS, check_dtype, check_type

__all__ = ["gather", "one_hot"]


def gather(input: Variable, index: Variable, overwrite: bool = True) -> Variable:
    """The row of `input` for each index. A row taken twice always gets both gradients."""
    return emit("gather", X=input, Index=index, overwrite=overwrite)


def one_hot(input: Variable, depth: int | Variable, allow_out_of_range: bool = False) -> Variable:
    """A row of `depth` zeros for each id, with a one at the id, in place of a last axis of 1."""
    return encode_ids("one_hot", input, depth, allow_out_of_range)


def encode_ids(
    op_type: str, ids: Variable, depth: int | Variable, allow_out_of_range: bool
) -> Variable:
    check_dtype("one_hot", "input", ids, INTEGERS)
    check_type("one_hot", "depth", depth, int, np.integer, Variable)
    width = {"depth_tensor" if isinstance(depth, Variable) else "depth": depth}
    return emit(
        op_type,
        X=ids,
        **width,
        allow_out_of_range=allow_out_of_range,
        stop_gradient=op_type == "one_hot",
    )
