"""Layers that read and write a tensor at indices that are data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.arguments import (
    INTEGERS,
    NUMBERS,
    WIDE_NUMBERS,
    check_dtype,
    check_type,
    checked,
)
from paddle._src.fluid.layers.spellings import accepts_2018
from paddle._src.fluid.layers.tensor.creation import Integers, zeros

__all__ = [
    "gather",
    "gather_nd",
    "index_select",
    "multiplex",
    "one_hot",
    "scatter",
    "scatter_nd",
    "scatter_nd_add",
    "where",
]


def gather(input: Variable, index: Variable, overwrite: bool = True) -> Variable:
    """The row of `input` for each index, as `input[index]` in NumPy.

    Args:
        input: [N, ...].
        index: Integers, [K] or [K, 1]. The result is [K, ...].
        overwrite: Has no effect: a row taken twice always gets both gradients.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([10, 20, 30]))
    ...     index = layers.assign(np.int64([2, 0, 2]))
    ...     print(layers.gather(x, index).numpy())
    [30. 10. 30.]
    """
    return emit("gather", X=input, Index=index, overwrite=overwrite)


def gather_nd(input: Variable, index: Variable, name: str | None = None) -> Variable:
    """The part of `input` at each list of coordinates on the last axis of `index`.

    Args:
        input: A tensor with at least K axes.
        index: Integers, [..., K].
        name: A prefix for the names of the variables that it creates.

    Returns:
        A tensor of shape `index.shape[:-1] + input.shape[K:]`.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[1, 2], [3, 4]]))
    ...     index = layers.assign(np.int64([[1, 0], [0, 1]]))
    ...     print(layers.gather_nd(x, index).numpy())
    [3. 2.]
    """
    return emit("gather_nd", name, X=input, Index=index)


@checked(input=NUMBERS, index=INTEGERS)
def index_select(input: Variable, index: Variable, dim: int = 0) -> Variable:
    """The slice of `input` along the axis `dim` for each index.

    Args:
        index: Of shape [n] or [n, 1]. The result has the size n on that axis.
    """
    return emit("index_select", X=input, Index=index, dim=dim)


@accepts_2018()
def scatter(
    input: Variable,
    index: Variable,
    updates: Variable,
    name: str | None = None,
    overwrite: bool = True,
) -> Variable:
    """A copy of `input` in which row `index[i]` is `updates[i]`.

    Args:
        overwrite: A row that is named several times gets its last update. With False it gets their
            sum, still without its old values.

    >>> x, updates = layers.assign(np.float32([[1], [2]])), layers.assign(np.float32([[10], [20]]))
    >>> y = layers.scatter(x, layers.assign(np.int64([1, 1])), updates, overwrite=False)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[1.0], [30.0]]
    """
    return emit("scatter", name, X=input, Ids=index, Updates=updates, overwrite=overwrite)


def scatter_nd_add(
    ref: Variable, index: Variable, updates: Variable, name: str | None = None
) -> Variable:
    """Add an update to the part of `ref` at each list of coordinates.

    Args:
        index: [..., k], where the last axis has coordinates on the first k axes of `ref`.
        updates: Of shape `index.shape[:-1] + ref.shape[k:]`.

    >>> index = layers.assign(np.int64([[0, 1], [0, 1]]))
    >>> updates = layers.assign(np.float32([3, 4]))
    >>> y = layers.scatter_nd_add(layers.ones([2, 2], "float32"), index, updates)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[1.0, 8.0], [1.0, 1.0]]
    """
    if ref.dtype != updates.dtype:
        dtypes = f"{ref.dtype.numpy} and {updates.dtype.numpy}"
        raise ValueError(f"scatter_nd_add: ref and updates need one dtype, not {dtypes}")
    return emit("scatter_nd_add", name, X=ref, Index=index, Updates=updates)


def scatter_nd(
    index: Variable, updates: Variable, shape: Integers, name: str | None = None
) -> Variable:
    """`scatter_nd_add(zeros(shape), index, updates)`."""
    return scatter_nd_add(zeros(shape, updates.dtype), index, updates, name)


@checked(inputs=WIDE_NUMBERS, index=INTEGERS)
def multiplex(inputs: Sequence[Variable], index: Variable) -> Variable:
    """Each row from the input that the same row of `index` names.

    Args:
        inputs: A list of two or more tensors of one shape, [N, ...].
        index: Integers, [N, 1].

    >>> a, b = layers.assign(np.float32([[1], [2]])), layers.assign(np.float32([[8], [9]]))
    >>> y = layers.multiplex([a, b], layers.assign(np.int32([[1], [0]])))
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[8.0], [2.0]]
    """
    check_type("multiplex", "inputs", inputs, list, tuple)
    if len(inputs) < 2:
        raise ValueError(f"multiplex needs at least 2 inputs, not {len(inputs)}")
    for each in inputs:
        check_dtype("multiplex", "inputs", each, NUMBERS)
    return emit("multiplex", X=inputs, Ids=index)


def where(condition: Variable) -> Variable:
    """The coordinates of the values that are true, a row for each.

    Args:
        condition: A bool tensor.

    Returns:
        int64, [true values, axes], as `numpy.argwhere` gives.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[0, 5, 0]]))
    ...     print(layers.where(x > 0).numpy())
    [[0 1]]
    """
    return emit("where_index", Condition=condition)


@checked(input=INTEGERS)
def one_hot(input: Variable, depth: int | Variable, allow_out_of_range: bool = False) -> Variable:
    """A row of `depth` zeros for each id, with a one at the id, in place of a last axis of 1.

    Args:
        input: Integer ids, [..., 1]. `fluid.one_hot` takes ids without that axis.
        depth: The number of classes.
        allow_out_of_range: Give zeros for an id outside 0 to `depth - 1`, which is otherwise an
            error.

    Returns:
        float32, [..., depth].

    >>> with fluid.dygraph.guard():
    ...     ids = layers.assign(np.int64([[2]]))
    ...     print(layers.one_hot(ids, 4).numpy())
    [[0. 0. 1. 0.]]
    """
    return encode_ids("one_hot", input, depth, allow_out_of_range)


def encode_ids(
    op_type: str, ids: Variable, depth: int | Variable, allow_out_of_range: bool
) -> Variable:
    check_dtype("one_hot", "input", ids, INTEGERS)
    check_type("one_hot", "depth", depth, int, np.integer, Variable)
    width: dict[str, Any] = {"depth_tensor" if isinstance(depth, Variable) else "depth": depth}
    return emit(
        op_type,
        X=ids,
        **width,
        allow_out_of_range=allow_out_of_range,
        stop_gradient=op_type == "one_hot",
    )
