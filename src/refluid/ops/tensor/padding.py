"""Puts a border round a tensor."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.shapes import total
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec
from refluid.ops.tensor.integer_lists import int_list
from refluid.ops.tensor.reshaping import Shape, reshaped_spec, with_rows


def _pad_pairs(paddings: Shape, axes: int) -> list[tuple[int, int]]:
    """What goes before and after each axis."""
    if len(paddings) != 2 * axes:
        raise EnforceNotMet(f"paddings must be {2 * axes} sizes, not {list(paddings)}")
    return list(zip(paddings[::2], paddings[1::2]))


def _torch_pads(paddings: Shape, axes: int) -> list[int]:
    return [size for pair in reversed(_pad_pairs(paddings, axes)) for size in pair]


def _pad_shape(x: VarSpec, *, paddings: Shape) -> VarSpec:
    pads = _pad_pairs(paddings, x.rank)
    require(min(paddings) >= 0, f"paddings cannot be negative: {list(paddings)}")
    return reshaped_spec(x, [total([size, *pair]) for size, pair in zip(x.shape, pads)])


@operator("X -> Out", infer=_pad_shape)
def pad(x: Ragged, *, paddings: Shape, pad_value: float = 0.0) -> Ragged:
    """`paddings` lists, axis by axis, how much goes before and after."""
    return with_rows(x, F.pad(x.rows, _torch_pads(paddings, x.rows.ndim), value=pad_value))


def _pad2d_shape(
    x: VarSpec, paddings_tensor: VarSpec | None, *, paddings: Shape, data_format: str
) -> VarSpec:
    require(x.rank == 4, "X must have 4 axes")
    shape = list(x.shape)
    pads = [(0, 0)] * 2 if paddings_tensor else _pad_pairs(paddings, 2)
    for axis, pair in enumerate(pads, data_format.index("H")):
        shape[axis] = -1 if paddings_tensor or shape[axis] < 0 else max(shape[axis] + sum(pair), -1)
    return x.with_shape(*shape)


@operator(
    "X, Paddings -> Out",
    infer=_pad2d_shape,
    sized_by=["Paddings"],
    lod_from="X",
    no_grad=["Paddings"],
)
def pad2d(
    x: Tensor,
    paddings_tensor: Tensor | None,
    *,
    paddings: Shape = (),
    pad_value: float = 0.0,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
) -> Tensor:
    """Pad images at the top, bottom, left and right. A negative padding crops."""
    require(x.ndim == 4, "X must have 4 axes")
    pads = _torch_pads(int_list(paddings, paddings_tensor, None), 2)
    images = x if data_format == "NCHW" else x.permute(0, 3, 1, 2)
    borders, crops = [max(size, 0) for size in pads], [min(size, 0) for size in pads]
    if mode == "constant":
        images = F.pad(images, borders, value=pad_value)
    else:
        images = F.pad(images, borders, "replicate" if mode == "edge" else mode)
    if any(crops):
        images = F.pad(images, crops)
    return images if data_format == "NCHW" else images.permute(0, 2, 3, 1)


def _pad_constant_like_shape(like: VarSpec, y: VarSpec) -> VarSpec:
    if like.rank != y.rank or any(0 <= full < size for full, size in zip(like.shape, y.shape)):
        raise EnforceNotMet(f"Y, of shape {list(y.shape)}, does not fit in {list(like.shape)}")
    return like.with_dtype(y.dtype)


@operator("X, Y -> Out", infer=_pad_constant_like_shape, lod_from="X", no_grad=["X"])
def pad_constant_like(like: Tensor, y: Tensor, *, pad_value: float = 0.0) -> Tensor:
    """Pad the end of each axis of `y` until it has the shape of X."""
    paddings = [side for full, size in zip(like.shape, y.shape) for side in (0, full - size)]
    require(min(paddings) >= 0, "Y does not fit in X")
    return F.pad(y, _torch_pads(paddings, y.ndim), value=pad_value)
