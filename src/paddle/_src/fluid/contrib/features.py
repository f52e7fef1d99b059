"""Layers that join, embed and score the features of click models."""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import NUMBERS, WIDE_NUMBERS, checked
from paddle._src.fluid.layers.nn.linear import lookup_attrs


@checked(input=NUMBERS, start_index=(int,), length=(int,))
def partial_concat(input: Sequence[Variable], start_index: int = 0, length: int = -1) -> Variable:
    """Put `length` columns of each matrix, from `start_index`, side by side. -1 is to the end."""
    return emit("partial_concat", X=as_list(input), start_index=start_index, length=length)


@checked(input=WIDE_NUMBERS)
def partial_sum(input: Sequence[Variable], start_index: int = 0, length: int = -1) -> Variable:
    """Add up `length` columns of each matrix, from `start_index`. -1 is to the end."""
    return emit("partial_sum", X=as_list(input), start_index=start_index, length=length)


def fused_elemwise_activation(
    x: Variable,
    y: Variable,
    functor_list: list[str] | str,
    axis: int = -1,
    scale: float = 0.0,
    save_intermediate_out: bool = True,
) -> Variable:
    """`binary(x, unary(y))` or `unary(binary(x, y))`.

    Args:
        functor_list: The outer and the inner function. One is `elementwise_add` or
            `elementwise_mul`, and the other `relu`, `sigmoid`, `tanh` or `scale`.
        axis: Where the shorter operand lines up with the longer.
        scale: The factor of `scale`.
    """
    names = functor_list.split(",") if isinstance(functor_list, str) else functor_list
    if not isinstance(names, list) or len(names) != 2:
        raise ValueError(f"functor_list must be a list of two names, not {functor_list!r}")
    attrs = {"axis": axis, "scale": scale, "save_intermediate_out": save_intermediate_out}
    return emit("fused_elemwise_activation", X=x, Y=y, functor_list=names, **attrs)[0]


def fused_embedding_seq_pool(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    padding_idx: int | None = None,
    combiner: str = "sum",
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """The sum of the embeddings of each sequence of ids: [rows, 1] to [sequences, size[1]].

    The other arguments are those of `layers.embedding`. The only `combiner` is "sum".
    """
    helper = LayerHelper("fused_embedding_seq_pool")
    attrs = lookup_attrs(size, is_sparse, False, padding_idx, dtype)
    table = helper.create_parameter(param_attr, size, dtype)
    return helper.emit("fused_embedding_seq_pool", W=table, Ids=input, combiner=combiner, **attrs)


def ctr_metric_bundle(input: Variable, label: Variable) -> tuple[Variable, ...]:
    """Six running sums, which a script divides by the last for RMSE, MAE and the like.

    They are those of `(input - label) ** 2`, `abs(input - label)`, `input`, `sigmoid(input)` and
    `label`, and the number of rows. Both arguments are float32, of one shape.
    """
    if input.shape != label.shape:
        raise AssertionError(f"input is {list(input.shape)}, but label is {list(label.shape)}")
    helper = LayerHelper("ctr_metric_bundle")
    # The original makes 15 unnamed variables, and checkpoints find later ones by their numbers.
    totals = [helper.create_global_variable(i < 6, dtype="float32", shape=[1]) for i in range(15)]
    error = helper.emit("elementwise_sub", X=input, Y=label)
    terms = [
        helper.emit("abs", X=error),
        helper.emit("square", X=error),
        input,
        helper.emit("sigmoid", X=input),
        label,
        helper.emit(
            "fill_constant_batch_size_like",
            Input=label,
            shape=[-1, 1],
            dtype=label.dtype,
            value=1.0,
        ),
    ]
    for total, term in zip(totals, terms):
        helper.set_variable_initializer(total, Constant(0.0))
        batch = helper.emit("reduce_sum", X=term, reduce_all=True)
        helper.emit("elementwise_add", X=batch, Y=total, Out=total)
    return totals[1], totals[0], *totals[2:6]
