"""Layers that work along each sequence."""

from collections.abc import Iterable, Sequence
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import INTEGERS, WIDE_FLOATS, WIDE_NUMBERS, checked
from paddle._src.fluid.layers.spellings import accepts_2018
from refluid.ir import VarType

__all__ = [
    "lod_append",
    "lod_reset",
    "sequence_concat",
    "sequence_expand",
    "sequence_expand_as",
    "sequence_first_step",
    "sequence_last_step",
    "sequence_mask",
    "sequence_pad",
    "sequence_pool",
    "sequence_reshape",
    "sequence_reverse",
    "sequence_scatter",
    "sequence_slice",
    "sequence_softmax",
    "sequence_unpad",
]


@checked(x=WIDE_NUMBERS)
def lod_reset(
    x: Variable, y: Variable | None = None, target_lod: Sequence[int] | None = None
) -> Variable:
    """Group the rows of `x` into new sequences. The values stay as they are.

    Args:
        x: A tensor.
        y: A variable whose LoD is taken or, if it has none, whose int32 values are offsets.
        target_lod: Offsets, from 0 to the number of rows, for when there is no `y`.

    >>> y = layers.lod_reset(layers.zeros([5, 1], "float32"), target_lod=[0, 2, 5])
    >>> [out] = fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y], return_numpy=False)
    >>> out.recursive_sequence_lengths()
    [[2, 3]]
    """
    if y is None and target_lod is None:
        raise ValueError("lod_reset needs y or target_lod")
    return emit("lod_reset", X=x, Y=y, target_lod=target_lod if y is None else None)


@checked(x=WIDE_NUMBERS)
def lod_append(x: Variable, level: Variable | Iterable[int]) -> Variable:
    """Add an innermost `level` to the LoD of `x`, given as a list or a variable of offsets."""
    if x is None or not isinstance(level, Variable | Iterable):
        raise ValueError("lod_append needs a variable, and a list or a variable of offsets")
    offsets = {"Y": level} if isinstance(level, Variable) else {"target_lod": list(level)}
    return LayerHelper("lod_append").emit("lod_reset", X=x, append=True, **offsets)


@accepts_2018()
@checked(input=WIDE_FLOATS)
def sequence_pool(
    input: Variable, pool_type: str, is_test: bool = False, pad_value: float = 0.0
) -> Variable:
    """Pool each sequence to one row.

    Args:
        input: Sequences, [steps, ...].
        pool_type: "average", "sum", "max", "first", "last", or "sqrt" for `sum / sqrt(length)`.
        is_test: Has no effect.
        pad_value: What an empty sequence gives.

    Returns:
        [sequences, ...], without the innermost level of the LoD.

    >>> x = fluid.data("x", [None, 1], lod_level=1)
    >>> feed = {"x": fluid.create_lod_tensor(np.float32([[1], [2], [5]]), [[2, 1]], None)}
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> exe.run(feed=feed, fetch_list=[layers.sequence_pool(x, "sum")])[0].tolist()
    [[3.0], [5.0]]
    """
    pooltype = pool_type.upper()
    return emit("sequence_pool", X=input, pooltype=pooltype, pad_value=pad_value, is_test=is_test)


@accepts_2018()
@checked(input=WIDE_FLOATS)
def sequence_first_step(input: Variable) -> Variable:
    """The first row of each sequence of `input`, or zeros if it is empty.

    >>> x = layers.lod_reset(layers.assign(np.float32([[1], [2], [3]])), target_lod=[0, 2, 3])
    >>> y = layers.sequence_first_step(x)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[1.0], [3.0]]
    """
    return sequence_pool(input, "first")


@accepts_2018()
@checked(input=WIDE_FLOATS)
def sequence_last_step(input: Variable) -> Variable:
    """The last row of each sequence, or zeros if it is empty.

    Args:
        input: Sequences, [steps, ...].

    Returns:
        [sequences, ...], without the innermost level of the LoD.

    >>> x = fluid.data("x", [None, 1], lod_level=1)
    >>> feed = {"x": fluid.create_lod_tensor(np.float32([[1], [2], [5]]), [[2, 1]], None)}
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> exe.run(feed=feed, fetch_list=[layers.sequence_last_step(x)])[0].tolist()
    [[2.0], [5.0]]
    """
    return sequence_pool(input, "last")


@accepts_2018(
    "input param_attr bias_attr use_cudnn name",
    renamed={"x": "input"},
    ignored=["param_attr", "bias_attr"],
)
@checked(input=WIDE_FLOATS)
def sequence_softmax(input: Variable, use_cudnn: bool = False, name: str | None = None) -> Variable:
    """Turn one score a row into weights that add up to 1 in each sequence.

    Args:
        input: Sequences, [steps, 1] or [steps]. The shape and LoD are kept.
        use_cudnn: Does not change the result.
        name: A prefix for the names of the variables that it creates.

    >>> x = fluid.data("x", [None, 1], lod_level=1)
    >>> feed = {"x": fluid.create_lod_tensor(np.float32([[1], [2], [5]]), [[2, 1]], None)}
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> y = layers.sequence_softmax(x * 0)
    >>> exe.run(feed=feed, fetch_list=[y])[0].tolist()
    [[0.5], [0.5], [1.0]]
    """
    return emit("sequence_softmax", name, X=input, use_cudnn=use_cudnn)


@accepts_2018("x y name")
@checked(x=WIDE_NUMBERS)
def sequence_expand(
    x: Variable, y: Variable, ref_level: int = -1, name: str | None = None
) -> Variable:
    """Repeat each sequence of `x` as many times as the matching sequence of `y` is long.

    If `x` has no LoD, its rows are repeated, and the result has no LoD either.

    Args:
        x: A tensor with no LoD, or with one level.
        y: A variable with a LoD. Its values are not read.
        ref_level: The level of that LoD whose lengths are the counts. -1 is the innermost.
        name: A prefix for the names of the variables that it creates.

    >>> x = fluid.data("x", [None, 1], lod_level=1)
    >>> feed = {"x": fluid.create_lod_tensor(np.float32([[1], [2], [5]]), [[2, 1]], None)}
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> y = layers.sequence_expand(layers.sequence_first_step(x), x)
    >>> exe.run(feed=feed, fetch_list=[y])[0].tolist()
    [[1.0], [1.0], [5.0]]
    """
    return emit("sequence_expand", name, X=x, Y=y, ref_level=ref_level)


@checked(x=WIDE_NUMBERS)
def sequence_expand_as(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Repeat each row of `x` along its sequence in `y`. The result has the LoD of `y`.

    Args:
        x: One row for each sequence of `y`.
        y: A variable with one level of LoD. Its values are not read.
        name: A prefix for the names of the variables that it creates.

    >>> x = fluid.data("x", [None, 1], lod_level=1)
    >>> feed = {"x": fluid.create_lod_tensor(np.float32([[1], [2], [5]]), [[2, 1]], None)}
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> y = layers.sequence_expand_as(layers.sequence_pool(x, "sum"), x)
    >>> exe.run(feed=feed, fetch_list=[y], return_numpy=False)[0].recursive_sequence_lengths()
    [[2, 1]]
    """
    return emit("sequence_expand_as", name, X=x, Y=y)


@checked(input=(*WIDE_FLOATS, "int64"))
def sequence_concat(input: list[Variable], name: str | None = None) -> Variable:
    """Join the inputs' first sequences end to end, then their second ones, and so on.

    Args:
        input: A list of variables with equal numbers of sequences, and rows of one shape.

    >>> a = layers.lod_reset(layers.assign(np.float32([1, 2, 3])), target_lod=[0, 2, 3])
    >>> b = layers.lod_reset(layers.assign(np.float32([8, 9])), target_lod=[0, 1, 2])
    >>> [out] = fluid.Executor(fluid.CPUPlace()).run(
    ...     fetch_list=[layers.sequence_concat([a, b])], return_numpy=False
    ... )
    >>> np.array(out).tolist(), out.lod()
    ([1.0, 2.0, 8.0, 3.0, 9.0], [[0, 3, 5]])
    """
    if not isinstance(input, list):
        raise TypeError(f"sequence_concat takes a list of variables, not {type(input).__name__}")
    layer = LayerHelper("sequence_concat", input=input, name=name)
    layer.input_dtype()
    return layer.emit("sequence_concat", X=input)


@checked(x=(*WIDE_NUMBERS, "int8"))
def sequence_reverse(x: Variable, name: str | None = None) -> Variable:
    """Turn each sequence back to front.

    Args:
        x: Sequences, [steps, ...]. The shape and LoD are kept.
        name: A prefix for the names of the variables that it creates.

    >>> x = fluid.data("x", [None, 1], lod_level=1)
    >>> feed = {"x": fluid.create_lod_tensor(np.float32([[1], [2], [5]]), [[2, 1]], None)}
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> [out] = exe.run(feed=feed, fetch_list=[layers.sequence_reverse(x)], return_numpy=False)
    >>> np.array(out).tolist()
    [[2.0], [1.0], [5.0]]
    """
    return emit("sequence_reverse", name, X=x)


@checked(input=WIDE_NUMBERS, offset=INTEGERS, length=INTEGERS)
def sequence_slice(
    input: Variable, offset: Variable, length: Variable, name: str | None = None
) -> Variable:
    """From each sequence of `input`, its own `length` rows from its own `offset`.

    Both are int64 of shape [sequences, 1].
    """
    out = emit("sequence_slice", name, X=input, Offset=offset, Length=length)
    offset.stop_gradient = length.stop_gradient = True
    return out


@checked(input=WIDE_NUMBERS)
def sequence_reshape(input: Variable, new_dim: int) -> Variable:
    """Cut the values of each sequence into rows of `new_dim`.

    Args:
        input: Sequences, [steps, D]. `new_dim` must divide each one's `length * D`.
        new_dim: The new width. The lengths change to fit.

    >>> layers.sequence_reshape(fluid.data("x", [None, 8], lod_level=1), 4).shape
    (-1, 4)
    """
    return emit("sequence_reshape", X=input, new_dim=new_dim)


@checked(input=WIDE_NUMBERS, index=INTEGERS, updates=WIDE_NUMBERS)
def sequence_scatter(
    input: Variable, index: Variable, updates: Variable, name: str | None = None
) -> Variable:
    """Add each sequence of `updates` to a row of `input`, in the columns that `index` gives."""
    return emit("sequence_scatter", name, X=input, Ids=index, Updates=updates)


@checked(x=WIDE_NUMBERS, pad_value=WIDE_NUMBERS)
def sequence_pad(
    x: Variable, pad_value: Variable, maxlen: int | None = None, name: str | None = None
) -> tuple[Variable, Variable]:
    """Pad LoD sequences at their ends, to one length.

    Args:
        x: Sequences, [steps, ...].
        pad_value: A variable that holds one number or one row.
        maxlen: The padded length, by default that of the longest sequence.
        name: A prefix for the names of the variables that it creates.

    Returns:
        The batch, [sequences, padded length, ...], and the int64 lengths, [sequences].

    >>> x = fluid.data("x", [None, 1], lod_level=1)
    >>> feed = {"x": fluid.create_lod_tensor(np.float32([[1], [2], [5]]), [[2, 1]], None)}
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> padded = layers.sequence_pad(x, layers.zeros([1], "float32"))
    >>> [each.tolist() for each in exe.run(feed=feed, fetch_list=list(padded))]
    [[[[1.0], [2.0]], [[5.0], [0.0]]], [2, 1]]
    """
    out, length = emit("sequence_pad", name, X=x, PadValue=pad_value, padded_length=maxlen)
    pad_value.stop_gradient = length.stop_gradient = True
    return out, length


@checked(x=WIDE_NUMBERS, length=("int64",))
def sequence_unpad(x: Variable, length: Variable, name: str | None = None) -> Variable:
    """Make sequences of the first `length` steps of a padded batch.

    Args:
        x: [sequences, padded length, ...].
        length: int64 lengths, [sequences].
        name: A prefix for the names of the variables that it creates.

    Returns:
        [sum(length), ...], with one level of LoD.

    >>> x = layers.assign(np.float32([[[1], [0]], [[2], [3]]]))
    >>> y = layers.sequence_unpad(x, layers.assign(np.int64([1, 2])))
    >>> [out] = fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y], return_numpy=False)
    >>> np.array(out).tolist(), out.recursive_sequence_lengths()
    ([[1.0], [2.0], [3.0]], [[1, 2]])
    """
    out = emit("sequence_unpad", name, X=x, Length=length)
    length.stop_gradient = True
    return out


def sequence_mask(
    x: Variable, maxlen: Variable | int | None = None, dtype: Any = "int64", name: str | None = None
) -> Variable:
    """For each length in `x`, that many ones and then zeros, along a new last axis.

    Args:
        x: Integer lengths, of any shape.
        maxlen: The size of the new axis, by default the greatest length.
        dtype: The result's type.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     lengths = layers.assign(np.int64([1, 3]))
    ...     print(layers.sequence_mask(lengths, maxlen=4).numpy())
    [[1 0 0 0]
     [1 1 1 0]]
    """
    width = {"MaxLenTensor" if isinstance(maxlen, Variable) else "maxlen": maxlen}
    out_dtype = VarType.of(dtype)
    return emit("sequence_mask", name, X=x, out_dtype=out_dtype, stop_gradient=True, **width)
