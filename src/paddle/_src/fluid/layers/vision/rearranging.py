"""Layers that move an image's values to other places, or compare its channels."""

from collections.abc import Sequence

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import NUMBERS, WIDE_FLOATS, check_dtype, checked

__all__ = [
    "affine_grid",
    "fsp_matrix",
    "grid_sampler",
    "shuffle_channel",
    "similarity_focus",
    "space_to_depth",
    "unfold",
]


@checked(theta=WIDE_FLOATS)
def affine_grid(
    theta: Variable, out_shape: Sequence[int] | Variable, name: str | None = None
) -> Variable:
    """The place `theta @ (x, y, 1)` of each pixel, as [N, H, W, 2], for `grid_sampler`.

    Args:
        theta: [N, 2, 3]. x and y run from -1 at the first pixel to 1 at the last.
        out_shape: [N, C, H, W], as a list or an int32 variable. Only H and W are read.
    """
    if isinstance(out_shape, Variable):
        check_dtype("affine_grid", "out_shape", out_shape, ["int32"])
        return emit("affine_grid", Theta=theta, OutputShape=out_shape)
    if not isinstance(out_shape, list | tuple):
        raise ValueError(f"out_shape must be a list or a variable, not {out_shape!r}")
    return emit("affine_grid", Theta=theta, output_shape=list(out_shape))


@checked(x=WIDE_FLOATS, grid=WIDE_FLOATS)
def grid_sampler(x: Variable, grid: Variable, name: str | None = None) -> Variable:
    """Read images at a grid of places, bilinearly, with zeros outside. The shape stays.

    Args:
        x: [N, C, H, W].
        grid: [N, H, W, 2]: each pixel's (x, y), from -1 at the first pixel to 1 at the last.
    """
    return emit("grid_sampler", name, X=x, Grid=grid)


@checked(group=(int,))
def shuffle_channel(x: Variable, group: int, name: str | None = None) -> Variable:
    """Cut the channels of `x`, [N, C, H, W], into `group` runs, and interleave them.

    >>> y = layers.shuffle_channel(layers.assign(np.float32([0, 1, 2, 3]).reshape(1, 4, 1, 1)), 2)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[[[0.0]], [[2.0]], [[1.0]], [[3.0]]]]
    """
    return emit("shuffle_channel", name, X=x, group=group)


@checked(x=NUMBERS)
def space_to_depth(x: Variable, blocksize: int, name: str | None = None) -> Variable:
    """Reorder [N, C, H, W] into [N, C * b * b, H / b, W / b], as Darknet's reorg layer does.

    That is not the order of `pixel_unshuffle`. The `blocksize` b divides H and W, and b * b
    divides C.

    Args:
        x: The images.
    """
    if not isinstance(blocksize, int):
        raise ValueError(f"blocksize must be an int, not {blocksize!r}")
    return emit("space_to_depth", name, X=x, blocksize=blocksize)


@checked(input=WIDE_FLOATS, axis=(int,), indexes=(list,))
def similarity_focus(
    input: Variable, axis: int, indexes: list[int], name: str | None = None
) -> Variable:
    """A mask of the input's shape, with ones at the greedy best matches of rows and columns.

    Args:
        input: [N, A, B, C].
        axis: 1, 2 or 3. The mask is the same all along it.
        indexes: Places on `axis`. In the matrix at each, the largest values that share no row
            or column are marked.
    """
    if axis not in (1, 2, 3):
        raise ValueError(f"axis must be 1, 2 or 3, not {axis}")
    if not indexes:
        raise ValueError("indexes cannot be empty")
    return emit("similarity_focus", name, X=input, axis=axis, indexes=indexes)


@checked(x=WIDE_FLOATS, y=WIDE_FLOATS)
def fsp_matrix(x: Variable, y: Variable) -> Variable:
    """The mean over pixels of `x[n, i] * y[n, j]`: [N, I, H, W] and [N, J, H, W] give [N, I, J]."""
    return LayerHelper("fsp_matrix").emit("fsp", X=x, Y=y)


@checked(x=WIDE_FLOATS)
def unfold(
    x: Variable,
    kernel_sizes: int | list[int],
    strides: int | list[int] = 1,
    paddings: int | list[int] = 0,
    dilations: int | list[int] = 1,
    name: str | None = None,
) -> Variable:
    """Each window of [N, C, H, W] as a column of [N, C * window height * window width, windows].

    Args:
        x: The images.
        kernel_sizes, strides, dilations: One number, or those of the height and the width.
        paddings: One number, two, or the four of the top, left, bottom and right.
    """
    assert len(x.shape) == 4, f"unfold takes NCHW images, not {list(x.shape)}"
    given = {"kernel_sizes": kernel_sizes, "strides": strides, "dilations": dilations}
    pairs = {key: [value] * 2 if isinstance(value, int) else value for key, value in given.items()}
    for key, pair in pairs.items():
        assert isinstance(pair, list) and len(pair) == 2, f"{key} must be an int or a list of two"
    paddings = [paddings] * 2 if isinstance(paddings, int) else paddings
    if not isinstance(paddings, list) or len(paddings) not in (2, 4):
        raise ValueError(f"paddings must be an int or a list of two or four, not {paddings!r}")
    return emit("unfold", name, X=x, paddings=(paddings * 2)[:4], **pairs)
