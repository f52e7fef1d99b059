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
    """Give the values a new shape, in row-major order.

    Args:
        x: A tensor.
        shape: The new sizes, as numbers or variables, or as one int32 variable. 0 keeps the size
            that `x` has on that axis, and one -1 takes what remains.
        actual_shape: An int32 variable that replaces `shape` at run time.
        act: The name of an activation to apply to the result, such as "relu".
        inplace: In a program, give the result the name of `x`.
        name: A prefix for the names of the variables that it creates.

    >>> layers.reshape(fluid.data("x", [2, 4, 6]), [0, -1, 3]).shape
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
    """Drop axes of size 1.

    Args:
        input: A tensor.
        axes: The axes to drop. An empty list drops all of size 1.
        name: A prefix for the names of the variables that it creates.

    >>> x = fluid.data("x", [1, 3, 1])
    >>> layers.squeeze(x, [2]).shape, layers.squeeze(x, []).shape
    ((1, 3), (3,))
    """
    check_type("squeeze", "axes", axes, list, tuple)
    return LayerHelper("squeeze", name=name).emit("squeeze2", X=input, axes=axes)


def unsqueeze(input: Variable, axes: int | Integers, name: str | None = None) -> Variable:
    """Insert axes of size 1, one after another.

    Args:
        input: A tensor.
        axes: Where each new axis goes, in the shape that the earlier ones left. -1 appends one.
        name: A prefix for the names of the variables that it creates.

    >>> layers.unsqueeze(fluid.data("x", [5, 6]), [0, 2]).shape
    (1, 5, 1, 6)
    """
    layer = LayerHelper("unsqueeze2", name=name)
    axes = [axes] if isinstance(axes, int) else axes
    places = integer_arguments(axes, "axes", "AxesTensor", "AxesTensorList", layer)
    if "AxesTensorList" in places:
        del places["axes"]
    return layer.emit("unsqueeze2", X=input, **places)


@checked(x=(*WIDE_NUMBERS, "int8"))
def flatten(x: Variable, axis: int = 1, name: str | None = None) -> Variable:
    """A matrix whose rows are the axes before `axis`, and whose columns are the rest.

    Args:
        x: A tensor.
        axis: From 0, which gives one row, to the number of axes, which gives one column.
        name: A prefix for the names of the variables that it creates.

    >>> layers.flatten(fluid.data("x", [2, 3, 4]), axis=2).shape
    (6, 4)
    """
    if not isinstance(axis, int) or not 0 <= axis <= len(x.shape):
        raise ValueError(f"flatten: axis must be an integer from 0 to {len(x.shape)}, not {axis!r}")
    return LayerHelper("flatten", name=name).emit("flatten2", X=x, axis=axis)


@accepts_2018(renamed={"axis": "perm"})
@checked(x=NUMBERS)
def transpose(x: Variable, perm: Sequence[int], name: str | None = None) -> Variable:
    """Reorder the axes: axis `i` of the result is axis `perm[i]` of `x`.

    Args:
        x: A tensor.
        perm: Each of its axes once.
        name: A prefix for the names of the variables that it creates.

    >>> layers.transpose(fluid.data("x", [2, 3, 4]), [2, 0, 1]).shape
    (4, 2, 3)
    """
    check_type("transpose", "perm", perm, list, tuple)
    if len(perm) != len(x.shape) or max(perm, default=0) >= len(x.shape):
        raise ValueError(f"transpose: perm {perm} does not order the axes of shape {list(x.shape)}")
    return LayerHelper("transpose", name=name).emit("transpose2", X=x, axis=perm)


@accepts_2018()
@checked(input=WIDE_NUMBERS)
def shape(input: Variable) -> Variable:
    """The sizes that a tensor has at run time, as int32.

    Args:
        input: A tensor. Unlike `input.shape`, the result has no -1.

    >>> with fluid.dygraph.guard():
    ...     print(layers.shape(layers.zeros([2, 3], "float32")).numpy())
    [2 3]
    """
    return emit("shape", Input=input)
