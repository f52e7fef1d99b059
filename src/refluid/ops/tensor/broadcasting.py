"""PaddlePaddle 2's operators that follow NumPy's rules, and that none of Fluid's can express."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import checked_indices
from refluid.core.primitive import operator
from refluid.core.shapes import axis_of, sizes_fit
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.math.elementwise import broadcast_shape
from refluid.ops.tensor.integer_lists import int_list


@operator("X -> Out", infer=lambda x: x.with_shape())
def to_scalar(x: Tensor) -> Tensor:
    """The one result without an axis, which nothing but a fetch may read.

    A file does not tell rank 0 from an undeclared shape, so any other shape than [1] stays.
    """
    return x.reshape(()) if x.shape == (1,) else x


def _expanded_sizes(shape: Sequence[int], wanted: Sequence[int]) -> list[int]:
    require(len(wanted) >= len(shape), f"the shape {list(wanted)} has fewer axes than X")
    padded = [1] * (len(wanted) - len(shape)) + list(shape)
    return [size if new == -1 else new for size, new in zip(padded, wanted)]


def _expand_v2_shape(
    x: VarSpec, whole: VarSpec | None, parts: list[VarSpec] | None, *, shape: Sequence[int]
) -> VarSpec:
    if whole:
        count = whole.shape[0]
        return x.with_shape(*[-1] * (count or 1))
    return x.with_shape(*[-1] * len(parts) if parts else _expanded_sizes(x.shape, shape or [1]))


_SIZES = ["Shape", "expand_shapes_tensor"]


@operator(
    "X, Shape, expand_shapes_tensor -> Out", infer=_expand_v2_shape, sized_by=_SIZES, no_grad=_SIZES
)
def expand_v2(
    x: Tensor, whole: Tensor | None, parts: list[Tensor] | None, *, shape: Sequence[int] = ()
) -> Tensor:
    """Broadcast to a shape, in which -1 keeps a size."""
    return x.expand(_expanded_sizes(x.shape, int_list(shape, whole, parts) or [1])).contiguous()


def _matmul_v2_shape(x: VarSpec, y: VarSpec, *, trans_x: bool, trans_y: bool) -> VarSpec:
    *rows, inner = x.shape[-2:][:: -1 if trans_x else 1]
    depth, *columns = y.shape[-2:][:: -1 if trans_y else 1]
    require(sizes_fit(inner, depth), f"X has {inner} columns but Y has {depth} rows")
    batches = (each.with_shape(*each.shape[:-2], 1) for each in (x, y))
    batch = broadcast_shape(*batches, axis=-1).shape[:-1]
    return x.with_shape(*(*batch, *rows, *columns) or (1,))


@operator("X, Y -> Out", infer=_matmul_v2_shape)
def matmul_v2(x: Tensor, y: Tensor, *, trans_x: bool = False, trans_y: bool = False) -> Tensor:
    """NumPy's matmul. A vector is never transposed."""
    x, y = x.mT if trans_x and x.ndim > 1 else x, y.mT if trans_y and y.ndim > 1 else y
    return torch.atleast_1d(x @ y)


def _einsum_shape(operands: list[VarSpec], *, equation: str) -> VarSpec:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow or "." in equation:
        return operands[0].with_shape()
    sizes: dict[str, int] = {}
    for term, operand in zip(terms.split(","), operands):
        for label, size in zip(term, operand.shape):
            if sizes.get(label, 1) == 1 or size > 1:
                sizes[label] = size
    require(sizes.keys() >= set(result), f"{equation!r} has an axis that no operand has")
    return operands[0].with_shape(*[max(int(sizes[label]), -1) for label in result] or [1])


@operator("Operands -> Out", infer=_einsum_shape, scratch=["InnerCache", "XShape"])
def einsum(operands: list[Tensor], *, equation: str) -> Tensor:
    return torch.atleast_1d(torch.einsum(equation, *operands))


@operator(
    "Input, Index -> Result", infer=lambda x, index: index.with_dtype(x.dtype), no_grad=["Index"]
)
def take_along_axis(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    """The value at each index along one axis. A negative index counts from the end."""
    size = x.shape[axis_of(axis, x.ndim)]
    index = index.where(index >= 0, index + size)
    index = checked_indices("index", index, size)
    return x.gather(axis, index.long())


def _pad3d_shape(
    x: VarSpec, given: VarSpec | None, *, paddings: Sequence[int], data_format: str
) -> VarSpec:
    require(x.rank == 5 and (given or len(paddings) == 6), "it takes 5 axes and 6 paddings")
    shape = list(x.shape)
    for index, name in enumerate("WHD"):
        axis, added = data_format.index(name), sum(paddings[2 * index : 2 * index + 2])
        shape[axis] = -1 if given or shape[axis] < 0 else shape[axis] + added
    return x.with_shape(*shape)


@operator("X, Paddings -> Out", infer=_pad3d_shape, no_grad=["Paddings"])
def pad3d(
    x: Tensor,
    given: Tensor | None,
    *,
    paddings: Sequence[int] = (),
    mode: Literal["circular", "constant", "reflect", "replicate"] = "constant",
    value: float = 0.0,
    data_format: Literal["NCDHW", "NDHWC"] = "NCDHW",
) -> Tensor:
    """Pad volumes at the left, right, top, bottom, front and back."""
    last, sides = data_format == "NDHWC", int_list(paddings, given, None)
    out = F.pad(x.movedim(-1, 1) if last else x, sides, mode, value if mode == "constant" else None)
    return out.movedim(1, -1) if last else out
