"""Layers that put the same values on other axes."""

from collections.abc import Sequence

from paddle._src.fluid.framework import Variable, in_dygraph_mode
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import NUMBERS, WIDE_NUMBERS, check_type, checked
from paddle._src.fluid.layers.spellings import accepts_2018
from paddle._src.fluid.layers.tensor.creation import Integers, integer_arguments

__all__ = ["flatten", "reshape", "shape", "squeeze", "transpose", "unsqueeze"]


@accepts_2018()
@checked(x=NUMBERS)
def reshape(
    x: Variable,
    shape: Integers,
    actual_shape: Variable | None = None,
    act: str | None = None,
    inplace: bool = False,
    name: str | None = None,
) -> Variable:
    """Give the values a new shape, in which 0 keeps an axis's size and -1 takes what remains.

    `actual_shape` replaces `shape` at run time. In a program, `inplace` gives the result the
    name of `x`.

    >>> reshape(fluid.data("x", [2, 4, 6]), [0, -1, 3]).shape
    (2, 8, 3)
    """
    check_type("reshape", "actual_shape", actual_shape, Variable, type(None))
    layer = LayerHelper("reshape2", name=name, act=act)
    sizes = {"Shape": actual_shape} | integer_arguments(
        shape, "shape", "Shape", "ShapeTensor", layer
    )
    out = x if inplace and not in_dygraph_mode() else None
    return layer.append_activation(layer.emit("reshape2", X=x, Out=out, **sizes))


@checked(input=(*NUMBERS, "int8"))
def squeeze(input: Variable, axes: Sequence[int], name: str | None = None) -> Variable:
    """Drop these axes of size 1. An empty list drops all such axes."""
    check_type("squeeze", "axes", axes, list, tuple)
    return LayerHelper("squeeze", name=name).emit("squeeze2", X=input, axes=axes)


def unsqueeze(input: Variable, axes: int | Integers, name: str | None = None) -> Variable:
    """Insert axes of size 1, one after another."""
    layer = LayerHelper("unsqueeze2", name=name)
    axes = [axes] if isinstance(axes, int) else axes
    places = integer_arguments(axes, "axes", "AxesTensor", "AxesTensorList", layer)
    if "AxesTensorList" in places:
        del places["axes"]
    return layer.emit("unsqueeze2", X=input, **places)


@checked(x=(*WIDE_NUMBERS, "int8"))
def flatten(x: Variable, axis: int = 1, name: str | None = None) -> Variable:
    """A matrix whose rows are the axes before `axis`, and whose columns are the rest."""
    if not isinstance(axis, int) or not 0 <= axis <= len(x.shape):
        raise ValueError(f"flatten: axis must be an integer from 0 to {len(x.shape)}, not {axis!r}")
    return LayerHelper("flatten", name=name).emit("flatten2", X=x, axis=axis)


@accepts_2018(renamed={"axis": "perm"})
@checked(x=NUMBERS)
def transpose(x: Variable, perm: Sequence[int], name: str | None = None) -> Variable:
    """Reorder the axes: axis `i` of the result is axis `perm[i]` of `x`."""
    check_type("transpose", "perm", perm, list, tuple)
    if len(perm) != len(x.shape) or max(perm, default=0) >= len(x.shape):
        raise ValueError(f"transpose: perm {perm} does not order the axes of shape {list(x.shape)}")
    return LayerHelper("transpose", name=name).emit("transpose2", X=x, axis=perm)


@accepts_2018()
@checked(input=WIDE_NUMBERS)
def shape(input: Variable) -> Variable:
    """The sizes that a tensor has at run time, as int32."""
    return emit("shape", Input=input)
