"""Summaries and orderings along axes."""

from collections.abc import Callable, Sequence

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.arguments import NUMBERS, WIDE_NUMBERS, check_dtype, checked
from paddle._src.fluid.layers.spellings import accepts_2018

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "cumsum",
    "has_inf",
    "has_nan",
    "isfinite",
    "reduce_all",
    "reduce_any",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "topk",
]


def _reduction(
    op_type: str, meaning: str, dtypes: Sequence[str] = NUMBERS
) -> Callable[..., Variable]:
    def layer(
        input: Variable,
        dim: int | Sequence[int] | None = None,
        keep_dim: bool = False,
        name: str | None = None,
    ) -> Variable:
        check_dtype(op_type, "input", input, dtypes)
        everything = dim is None or (isinstance(dim, Sequence) and not dim)
        axes = [0] if everything else dim
        return emit(op_type, name, X=input, dim=axes, keep_dim=keep_dim, reduce_all=everything)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"""{meaning} along some axes.

    Args:
        input: A tensor of {" or ".join(dtypes)}.
        dim: An axis or a list of them. Negative ones count from the end. The default is all,
            which gives the shape [1].
        keep_dim: Leave the reduced axes in the result, with size 1.
        name: A prefix for the result's name.

    >>> x = fluid.data("x", [2, 3, 4], "{dtypes[-1]}")
    >>> layers.{op_type}(x, 1).shape, layers.{op_type}(x, 1, keep_dim=True).shape
    ((2, 4), (2, 1, 4))
    """
    return layer


reduce_sum = accepts_2018()(_reduction("reduce_sum", "The sum", WIDE_NUMBERS))
reduce_mean = _reduction("reduce_mean", "The mean", WIDE_NUMBERS)
reduce_prod = _reduction("reduce_prod", "The product")
reduce_max = _reduction("reduce_max", "The greatest value")
reduce_min = _reduction("reduce_min", "The least value")
reduce_all = _reduction("reduce_all", "Whether all are true", ["bool"])
reduce_any = _reduction("reduce_any", "Whether any is true", ["bool"])


@accepts_2018()
def cumsum(
    x: Variable, axis: int | None = None, exclusive: bool | None = None, reverse: bool | None = None
) -> Variable:
    """Running sums along an axis.

    Args:
        x: A tensor, whose shape is kept.
        axis: By default the last.
        exclusive: Leave each value out of its own sum.
        reverse: Sum from the end.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([1, 2, 3]))
    ...     print(layers.cumsum(x, exclusive=True).numpy())
    [0. 1. 3.]
    """
    return emit("cumsum", X=x, axis=axis, exclusive=exclusive, reverse=reverse)


@checked(x=WIDE_NUMBERS)
def isfinite(x: Variable) -> Variable:
    """Whether every value is finite, with shape [1].

    Args:
        x: A tensor.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([1, np.inf]))
    ...     print(layers.isfinite(x).numpy())
    [False]
    """
    return emit("isfinite", X=x)


def has_inf(x: Variable) -> Variable:
    """Whether any value of `x` is infinite, with shape [1]."""
    return emit("isinf", X=x)


def has_nan(x: Variable) -> Variable:
    """Whether any value of `x` is NaN, with shape [1]."""
    return emit("isnan", X=x)


@accepts_2018()
def topk(input: Variable, k: int | Variable, name: str | None = None) -> tuple[Variable, Variable]:
    """The `k` greatest values of the last axis, and their places. Both stop gradients.

    Args:
        input: [..., N].
        k: How many to take: a number, or a variable of one element.
        name: A prefix for the names of the variables that it creates.

    Returns:
        The values, greatest first, and their int64 indices. Both are [..., k].

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([3, 9, 5]))
    ...     values, indices = layers.topk(x, 2)
    ...     print(values.numpy(), indices.numpy())
    [9. 5.] [1 2]
    """
    count = {"K" if isinstance(k, Variable) else "k": k}
    return emit("top_k", name, X=input, **count, stop_gradient=True)


@accepts_2018("input axis name")
@checked(input=(*WIDE_NUMBERS, "int16", "uint8"))
def argsort(
    input: Variable, axis: int = -1, descending: bool = False, name: str | None = None
) -> tuple[Variable, Variable]:
    """The values sorted along an axis, and where they came from. Both stop gradients.

    Args:
        input: A tensor. Both results have its shape.
        axis: The axis to sort along.
        descending: Put the greatest first.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([3, 1, 2]))
    ...     values, indices = layers.argsort(x)
    ...     print(values.numpy(), indices.numpy())
    [1. 2. 3.] [1 2 0]
    """
    return emit("argsort", name, X=input, axis=axis, descending=descending, stop_gradient=True)


@checked(x=(*WIDE_NUMBERS, "int16", "uint8"))
def argmax(x: Variable, axis: int = 0) -> Variable:
    """The place of the first greatest value along an axis.

    Args:
        x: A tensor.
        axis: The axis, which the int64 result lacks. The default is the first, not the last.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[1, 9], [7, 2]]))
    ...     print(layers.argmax(x, axis=1).numpy())
    [1 0]
    """
    return emit("arg_max", X=x, axis=axis, stop_gradient=True)


@checked(x=(*WIDE_NUMBERS, "int16", "uint8"))
def argmin(x: Variable, axis: int = 0) -> Variable:
    """The place of the first least value of `x` along `axis`, as int64. That axis disappears.

    >>> y = layers.argmin(layers.assign(np.float32([[3, 1, 1], [0, 5, 2]])), axis=1)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [1, 0]
    """
    return emit("arg_min", X=x, axis=axis, stop_gradient=True)
