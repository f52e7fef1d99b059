"""Copies, casts, scaling and sums: what nearly every program uses."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from refluid.core.formulas import functions as fn
from refluid.core.formulas.expressions import Expr
from refluid.core.formulas.operands import Operand
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag, operator
from refluid.core.shapes import like_input, scalar_shape, shapes_fit
from refluid.core.sparse import SparseRows
from refluid.core.values import TORCH_DTYPES, Ragged, TensorArray
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType
from refluid.ops.math.reductions import reduction_grad

Assignable = Tensor | SparseRows | TensorArray


@operator("X -> Out", infer=like_input, lod_from="X")
def assign(x: Assignable) -> Assignable:
    """Give a value another name. Values never change, so there is nothing to copy."""
    return x


assign.vjp(lambda grad: grad)
assign.on_scalars(lambda x: None if x.kind is VarType.LOD_TENSOR_ARRAY else lambda number: number)


def _cast_shape(x: VarSpec, *, out_dtype: VarType) -> VarSpec:
    return x.with_dtype(out_dtype)


@operator("X -> Out", infer=_cast_shape, lod_from="X")
def cast(x: Tensor, *, out_dtype: VarType) -> Tensor:
    return x.to(TORCH_DTYPES[out_dtype])


@cast.formula
def _cast_formula(x: Operand, *, out_dtype: VarType) -> Expr | None:
    return fn.to_float32(x) if out_dtype is VarType.FP32 and not x.spec.dtype.is_floating else None


@operator(
    "X, ScaleTensor -> Out",
    infer=like_input,
    lod_from="X",
    no_grad=["ScaleTensor"],
    tags={Tag.POINTWISE},
)
def scale(
    x: Tensor | SparseRows,
    scale_tensor: Tensor | None,
    *,
    scale: float = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
) -> Tensor | SparseRows:
    """Multiply and add. For integers, both numbers are first cut to integers."""
    factor = scale if scale_tensor is None else scale_tensor.item()
    values = x.values if isinstance(x, SparseRows) else x
    if not values.is_floating_point():
        factor, bias = int(factor), int(bias)
    if bias and not bias_after_scale:
        values = values + bias
    if factor != 1:
        values = values * factor
    if bias and bias_after_scale:
        values = values + bias
    return x._replace(values=values) if isinstance(x, SparseRows) else values


@scale.formula
def _scale_formula(
    x: Expr, scale_tensor: Expr | None, *, scale: float, bias: float, bias_after_scale: bool
) -> Expr | None:
    if scale_tensor:
        return None
    x = x + bias if bias and not bias_after_scale else x
    x = x * scale if scale != 1 else x
    return x + bias if bias and bias_after_scale else x


def _sum_shape(terms: list[VarSpec]) -> VarSpec:
    shaped = [term for term in terms if term.rank] or terms
    require(all(shapes_fit(term.shape, shaped[0].shape) for term in shaped), "the shapes differ")
    dense = next((term for term in shaped if term.kind is not VarType.SELECTED_ROWS), shaped[0])
    return replace(shaped[0], kind=dense.kind)


@operator("X -> Out", infer=_sum_shape, lod_from="X")
def sum_(terms: list[Assignable]) -> Assignable:
    """Add tensors of one shape, or arrays item by item. The sum is sparse if every term is."""
    arrays = [term for term in terms if isinstance(term, TensorArray)]
    if arrays:
        require(len(arrays) == len(terms), "arrays can be added only to arrays")
        return TensorArray(map(_sum_items, zip_longest(*arrays)))
    sparse = [term for term in terms if isinstance(term, SparseRows)]
    dense = [term for term in terms if isinstance(term, Tensor)]
    require(len(sparse) + len(dense) == len(terms), "a term has no value")
    if not dense:
        ids, values, heights = zip(*sparse)
        return SparseRows(torch.cat(ids), torch.cat(values), heights[0])
    result = _dense_sum(dense)
    for term in sparse:
        result = result.index_add(0, term.ids, term.values)
    return result


sum_.rowwise(lambda: ["X"])
sum_.formula(lambda terms: functools.reduce(fn.add_alike, terms) if len(terms) <= 60 else None)


def _dense_sum(terms: list[Tensor]) -> Tensor:
    terms = [term for term in terms if term.numel()] or terms
    if any(term.shape != terms[0].shape for term in terms):
        raise EnforceNotMet("the shapes differ")
    return functools.reduce(torch.add, terms)


def _sum_items(items: Iterable[Ragged | None]) -> Ragged | None:
    written = [item for item in items if item]
    if not written:
        return None
    return Ragged(_dense_sum([item.rows for item in written]), written[0].lod)


@operator("X -> Out", infer=scalar_shape, tags={Tag.FRESH})
def mean(x: Tensor) -> Tensor:
    return x.mean().view(1)


@mean.vjp
def _mean_vjp(grad: Any, x: Any) -> Any:
    return bind(reduction_grad, grad, x, axes=list(range(x.spec.rank)), mean=True)
