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
    layer.__doc__ = f"{meaning} along the axes `dim`, by default all. `keep_dim` leaves them as 1."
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
    """Running sums along an axis, by default the last. `exclusive` stops short of each value."""
    return emit("cumsum", X=x, axis=axis, exclusive=exclusive, reverse=reverse)


@checked(x=WIDE_NUMBERS)
def isfinite(x: Variable) -> Variable:
    """Whether every value is finite, with shape [1]."""
    return emit("isfinite", X=x)


def has_inf(x: Variable) -> Variable:
    """Whether any value is infinite, with shape [1]."""
    return emit("isinf", X=x)


def has_nan(x: Variable) -> Variable:
    """Whether any value is NaN, with shape [1]."""
    return emit("isnan", X=x)


@accepts_2018()
def topk(input: Variable, k: int | Variable, name: str | None = None) -> tuple[Variable, Variable]:
    """The `k` greatest values of the last axis, and their places. Both stop gradients."""
    count = {"K" if isinstance(k, Variable) else "k": k}
    return emit("top_k", name, X=input, **count, stop_gradient=True)


@accepts_2018("input axis name")
@checked(input=(*WIDE_NUMBERS, "int16", "uint8"))
def argsort(
    input: Variable, axis: int = -1, descending: bool = False, name: str | None = None
) -> tuple[Variable, Variable]:
    """The values sorted along an axis, and where they came from. Both stop gradients."""
    return emit("argsort", name, X=input, axis=axis, descending=descending, stop_gradient=True)


@checked(x=(*WIDE_NUMBERS, "int16", "uint8"))
def argmax(x: Variable, axis: int = 0) -> Variable:
    """The place of the first greatest value along an axis."""
    return emit("arg_max", X=x, axis=axis, stop_gradient=True)


@checked(x=(*WIDE_NUMBERS, "int16", "uint8"))
def argmin(x: Variable, axis: int = 0) -> Variable:
    """The place of the first least value along an axis."""
    return emit("arg_min", X=x, axis=axis, stop_gradient=True)
