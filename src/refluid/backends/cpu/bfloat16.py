"""Matmuls in bfloat16: native with AVX512-BF16, and by oneDNN where there is more, such as AMX."""

import math
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.backends.common.packing import is_packed, memoized
from refluid.backends.cpu.jit.launch import (
    ALIGNMENT,
    FLOAT_BYTES,
    NativeRoutine,
    address,
    contiguous,
    launch,
    padded,
    threads_for,
)
from refluid.backends.cpu.jit.loading import processor
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.backends.cpu.matmul import ACTIVATION_CODES, blocks, strided
from refluid.core.dispatch import higher_order_by, needs_grad
from refluid.ops.math.bfloat16 import bfloat16_fc
from refluid.ops.math.linear import as_matrix, matmul_shape
from refluid.ops.math.named_activations import ACTIVATIONS, GELUS

_ROUND, _PACK = NativeRoutine("bfloat16.round_rows"), NativeRoutine("bfloat16.pack")
_MULTIPLY = NativeRoutine("bfloat16.multiply")
_WORK_PER_VALUE = 8  # of rounding, in multiply-adds
_ONEDNN_GELUS = {"gelu": "none", "gelu_tanh": "tanh"}


@cache
def is_native() -> bool:
    features = processor()[1].split(",")
    return "+avx512bf16" in features and "+amx-bf16" not in features


@bfloat16_fc.kernel(
    "cpu", torch.float32, when=lambda x, weight, _, **__: x.numel() and weight.numel()
)
def _bfloat16_fc(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, in_num_col_dims: int, activation_type: str
) -> Tensor:
    rows, activation = as_matrix(x, in_num_col_dims), activation_type or "identity"
    width, recorded = matmul_shape(rows, weight, bias)[2], needs_grad(x, weight, bias)
    bias = bias if bias is None else bias.reshape(width)
    if is_native() and recorded:
        out = (ACTIVATIONS | GELUS)[activation](_Linear.apply(rows, weight, bias))
    elif is_native():
        out = _multiply(_left(rows), _right(weight), bias, activation)
    else:
        out = _by_onednn(rows, weight, bias, activation, is_packed(weight) and not recorded)
    return out.view(*x.shape[:in_num_col_dims], width)


class _Factor(NamedTuple):
    """A rounded matrix. Its `size` is along the axis that is not summed over."""

    pairs: Any  # a Tensor or a Ref
    size: int
    half_depth: int
    in_panels: bool


def _left(matrix: Tensor) -> _Factor:
    matrix, row, step = strided(matrix)
    if step != 1:
        return _panels_of(matrix.t())
    rows, depth = matrix.shape
    pairs = matrix.new_empty(rows, half := (depth + 1) // 2)
    launch(_rounding(pairs.data_ptr(), matrix.data_ptr(), row, rows, depth))
    return _Factor(pairs, rows, half, False)


def _rounding(pairs: int, source: int, row: int, rows: int, depth: int) -> list[bytes]:
    pairs_row, source_row = (depth + 1) // 2 * FLOAT_BYTES, row * FLOAT_BYTES
    return [
        _ROUND.call(pairs + top * pairs_row, source + top * source_row, row, tall, depth)
        for top, tall, _, _ in blocks(rows, 1, threads_for(rows * depth * _WORK_PER_VALUE))
    ]


def _right(matrix: Tensor) -> _Factor:
    return memoized(matrix, _panels_of)


def _panels_of(matrix: Tensor) -> _Factor:
    matrix, row, step = strided(matrix)
    depth, width = matrix.shape
    panels = matrix.new_empty(padded(width), half := (depth + 1) // 2)
    parts = blocks(1, width, threads_for(depth * width * _WORK_PER_VALUE), ALIGNMENT)
    launch(
        [
            _PACK.call(address(panels, n * half), address(matrix, n * step), row, step, depth, wide)
            for _, _, n, wide in parts
        ]
    )
    return _Factor(panels, width, half, True)


def _multiply(
    a: _Factor, b: _Factor, bias: Tensor | None = None, activation: str = "identity"
) -> Tensor:
    out, bias = a.pairs.new_empty(a.size, b.size), contiguous(bias)
    launch(_multiplying(out.data_ptr(), a, b, address(bias), activation))
    return out


def _multiplying(out: int, a: _Factor, b: _Factor, bias: int, activation: str) -> list[bytes]:
    half, code = a.half_depth, ACTIVATION_CODES[activation]
    # Panels are shared out whole.
    unit = ALIGNMENT if a.in_panels else 1
    parts = blocks(-(-a.size // unit), b.size, threads_for(a.size * half * b.size), ALIGNMENT)
    return [
        _MULTIPLY.call(
            out + (top * unit * b.size + left) * FLOAT_BYTES,
            b.size,
            address(a.pairs, top * unit * half),
            a.in_panels,
            address(b.pairs, left * half),
            bias and bias + left * FLOAT_BYTES,
            min(tall * unit, a.size - top * unit),
            half,
            wide,
            code,
        )
        for top, tall, left, wide in parts
    ]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight, bias)
        return _multiply(_left(x), _right(weight), bias)

    @staticmethod
    @higher_order_by(lambda ctx: (bfloat16_fc, ctx.saved_tensors))
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, _), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _multiply(_left(grad), _right(weight.t())) if for_x else None,
            _multiply(_left(x.t()), _right(grad)) if for_weight else None,
            grad.sum(0) if for_bias else None,
        )


def _by_onednn(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: str, frozen: bool
) -> Tensor:
    # oneDNN takes milliseconds over each new shape, so it sees four row counts in each octave.
    count, rows = len(x), x.bfloat16()
    if extra := -count % max(16, 1 << count.bit_length() >> 3):
        rows = F.pad(rows, (0, 0, 0, extra))
    if not frozen:
        out = rows.mm(weight.bfloat16())[:count].float()
        return (ACTIVATIONS | GELUS)[activation](out if bias is None else out + bias)
    # oneDNN's other activations lose NaN.
    algorithm = _ONEDNN_GELUS.get(activation, "")
    epilogue, blocked = "gelu" if algorithm else "none", memoized(weight, _blocked)
    out = torch.ops.mkldnn._linear_pointwise(
        rows, blocked, contiguous(bias), epilogue, [], algorithm
    )
    return ACTIVATIONS["identity" if algorithm else activation](out[:count].float())


def _blocked(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach().t().bfloat16().contiguous(), 128)


@bfloat16_fc.command(when=lambda: is_native(), frozen=["W"])
def _bfloat16_fc_command(
    recorder: Recorder,
    x: Ref,
    weight: Ref,
    bias: Any,
    *,
    in_num_col_dims: int,
    activation_type: str,
) -> Ref:
    leading = x.shape[:in_num_col_dims]
    x = x.reshape(math.prod(leading), math.prod(x.shape[in_num_col_dims:]))
    rows, depth, width = matmul_shape(x, weight, bias)
    pairs, panels = recorder.empty(rows, (depth + 1) // 2), _right(weight.tensor)
    recorder.keep(panels)
    recorder.launch(_rounding(pairs.address, x.address, depth, rows, depth))
    out, left = recorder.empty(*leading, width), _Factor(pairs, *pairs.shape, False)
    activation = activation_type or "identity"
    recorder.launch(_multiplying(out.address, left, panels, address(bias), activation))
    return out
