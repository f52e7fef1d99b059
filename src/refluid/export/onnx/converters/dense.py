"""Matmuls, embeddings, norms, reductions and sorting."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refluid.export.onnx.converters.pointwise import apply_activation
from refluid.export.onnx.converters.registry import converts
from refluid.export.onnx.symbols import OnnxValue
from refluid.ir import VarType


def _as_matrix(x: OnnxValue, row_axes: int) -> OnnxValue:
    return x if (x.rank, row_axes) == (2, 1) else x.op("Flatten", axis=row_axes)


@converts()
def mul(x: OnnxValue, y: OnnxValue, *, x_num_col_dims: int, y_num_col_dims: int) -> OnnxValue:
    if (y.rank, y_num_col_dims) == (2, 1):
        return fc(x, y, None, in_num_col_dims=x_num_col_dims, activation_type="")
    out = _as_matrix(x, x_num_col_dims) @ _as_matrix(y, y_num_col_dims)
    return out.reshape(x.sizes(0, x_num_col_dims), y.sizes(y_num_col_dims))


@converts()
def fc(
    x: OnnxValue,
    weight: OnnxValue,
    bias: OnnxValue | None,
    *,
    in_num_col_dims: int,
    activation_type: str,
) -> OnnxValue:
    if x.rank != in_num_col_dims + 1:
        x = x.reshape(x.sizes(0, in_num_col_dims), weight.sizes(0, 1))
    out = x @ weight
    if bias:
        out = out + (bias if bias.rank == 1 else bias.reshape(-1))
    return apply_activation(replace(out, affine=(x, weight, bias)), activation_type)


def _matrix_transpose(x: OnnxValue, rank: int) -> OnnxValue:
    return x.permute(*range(rank - 2), rank - 1, rank - 2)


@converts()
def matmul(
    x: OnnxValue, y: OnnxValue, *, transpose_x: bool, transpose_y: bool, alpha: float
) -> OnnxValue:
    left, right = x.unsqueeze(0) if x.rank == 1 else x, y.unsqueeze(1) if y.rank == 1 else y
    left = _matrix_transpose(left, max(x.rank, 2)) if transpose_x else left
    right = _matrix_transpose(right, max(y.rank, 2)) if transpose_y else right
    if min(x.rank, y.rank) > 2 and x.shape[:-2] != y.shape[:-2]:
        # The two batches need only hold as many matrices.
        right = right.reshape(left.sizes(0, -2), right.sizes(-2))
    out = left @ right if alpha == 1 else left @ right * alpha
    if x.rank == 1 and not transpose_x:
        return out.squeeze(-2)
    return out.squeeze(-1) if y.rank == 1 and not transpose_y else out


@converts()
def cos_sim(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    x, y = _as_matrix(x, 1), _as_matrix(y, 1)
    x_length, y_length = (each.reduce("L2", 1, keep=True).op("Max", 1e-4) for each in (x, y))
    return (x * y).reduce("Sum", 1, keep=True) / (x_length * y_length)


@converts()
def bilinear_tensor_product(
    x: OnnxValue, y: OnnxValue, weight: OnnxValue, bias: OnnxValue | None
) -> OnnxValue:
    out = (x @ weight * y).reduce("Sum", 2).permute(1, 0)
    return out + bias if bias else out


@converts(ignores=["is_sparse"])
def lookup_table_v2(table: OnnxValue, ids: OnnxValue, *, padding_idx: int) -> OnnxValue:
    rows = table.take(ids)
    if padding_idx == -1:
        return rows
    return rows.where(ids.op("Equal", padding_idx).op("Not").unsqueeze(-1), 0)


@converts(ignores=["is_sparse"])
def lookup_table(
    table: OnnxValue, ids: OnnxValue, *, padding_idx: int, skip_minus_one: bool
) -> OnnxValue:
    if skip_minus_one:
        kept = ids.op("Equal", -1).op("Not")
        rows = lookup_table_v2(table, ids.where(kept, 0).squeeze(-1), padding_idx=padding_idx)
        return rows.where(kept, 0)
    return lookup_table_v2(table, ids.squeeze(-1), padding_idx=padding_idx)


@converts(ignores=["allow_out_of_range"])
def one_hot(
    ids: OnnxValue, depth_tensor: OnnxValue | None, *, depth: int, dtype: VarType
) -> OnnxValue:
    classes = ids.builder.integers(depth_tensor.cast("int64") if depth_tensor else depth)
    return ids.cast("int64").op("Equal", classes.arange()).cast(dtype.numpy)


@converts(ignores=["allow_out_of_range"])
def one_hot_v2(
    ids: OnnxValue, depth_tensor: OnnxValue | None, *, depth: int, dtype: VarType
) -> OnnxValue:
    return one_hot(ids.unsqueeze(-1), depth_tensor, depth=depth, dtype=dtype)


@converts()
def add_position_encoding(x: OnnxValue, *, alpha: float, beta: float) -> OnnxValue:
    half = x.shape[-1] // 2
    steps = x.lod[-1].positions if x.lod else x.sizes(1, 2).arange()
    periods = 10000 ** np.linspace(0 if half > 1 else 1, 1, half)
    angles = steps.cast(x.dtype).unsqueeze(1) / periods
    return x * alpha + angles.op("Sin").op("Concat", angles.op("Cos"), axis=1) * beta


@converts()
def fake_dequantize_max_abs(x: OnnxValue, scale: OnnxValue, *, max_range: float) -> OnnxValue:
    return x * scale.reshape() / max_range


@converts()
def softmax(x: OnnxValue, *, axis: int) -> OnnxValue:
    return x.op("Softmax", axis=axis)


@converts()
def layer_norm(
    x: OnnxValue,
    scale: OnnxValue | None,
    bias: OnnxValue | None,
    *,
    epsilon: float,
    begin_norm_axis: int,
) -> OnnxValue:
    last_only = begin_norm_axis == x.rank - 1
    rows = x if last_only else _as_matrix(x, begin_norm_axis)
    scale = scale or x.builder.full(rows.sizes(-1), 1, x.dtype)
    out = rows.op("LayerNormalization", scale, bias, epsilon=epsilon)
    return out if last_only else out.reshape(x.sizes())


@converts()
def norm(x: OnnxValue, *, axis: int, epsilon: float) -> OnnxValue:
    return x / (x.reduce("SumSquare", axis % x.rank, keep=True) + epsilon).op("Sqrt")


@converts()
def mean(x: OnnxValue) -> OnnxValue:
    return x.reshape(-1).reduce("Mean", 0, keep=True)


def _define_reduction(name: str, kind: str) -> None:
    @converts(name)
    def convert(
        x: OnnxValue,
        *,
        dim: Sequence[int],
        keep_dim: bool,
        reduce_all: bool,
        out_dtype: VarType | None,
    ) -> OnnxValue:
        axes = range(x.rank) if reduce_all or not dim else sorted({axis % x.rank for axis in dim})
        dtype = out_dtype.numpy if out_dtype else x.dtype
        numbers = x.cast(dtype).cast("int32" if dtype.kind == "b" else dtype)
        out = numbers.reduce(kind, *axes, keep=keep_dim).cast(dtype)
        return out.reshape(1) if len(axes) == x.rank and not keep_dim else out


for _kind in ("Sum", "Mean", "Prod", "Max", "Min"):
    _define_reduction(f"reduce_{_kind.lower()}", _kind)
_define_reduction("frobenius_norm", "L2")
_define_reduction("reduce_all", "Min")
_define_reduction("reduce_any", "Max")


@converts()
def cumsum(x: OnnxValue, *, axis: int, exclusive: bool, reverse: bool) -> OnnxValue:
    along = x.builder.constant(axis, "int64")
    return x.op("CumSum", along, exclusive=int(exclusive), reverse=int(reverse))


@converts()
def top_k(x: OnnxValue, k_tensor: OnnxValue | None, *, k: int) -> list[OnnxValue]:
    count = x.builder.integers(k_tensor.cast("int64") if k_tensor else k)
    return x.builder.node("TopK", [x, count], [x.dtype, "int64"])


@converts()
def argsort(x: OnnxValue, *, axis: int, descending: bool) -> list[OnnxValue]:
    axis %= x.rank
    inputs = [x, x.sizes(axis, axis + 1)]
    return x.builder.node("TopK", inputs, [x.dtype, "int64"], axis=axis, largest=int(descending))


def _define_arg_reduce(name: str, kind: str) -> None:
    @converts(name)
    def convert(x: OnnxValue, *, axis: int, keepdims: bool, dtype: VarType | None) -> OnnxValue:
        indices = x.op(kind, axis=axis % x.rank, keepdims=int(keepdims))
        return indices.cast(dtype.numpy) if dtype else indices


_define_arg_reduce("arg_max", "ArgMax")
_define_arg_reduce("arg_min", "ArgMin")
