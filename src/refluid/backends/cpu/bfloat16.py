"""Matmuls in bfloat16: native with AVX512-BF16, and by oneDNN where there is more, such as AMX."""

import math
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.backends.common.packing import is_packed, memoized
from refluid.backends.cpu.jit.launch import (
    ALIGNMENT,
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


class _Panels(NamedTuple):
    pairs: Any  # a Tensor or a Ref
    width: int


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
    if recorded:
        out = (ACTIVATIONS | GELUS)[activation](_Linear.apply(rows, weight, bias))
    elif is_native():
        out = _multiply(_NOW, rows, memoized(weight, _panels_now), contiguous(bias), activation)
    else:
        out = _by_onednn(rows, weight, bias, activation, is_packed(weight))
    return out.view(*x.shape[:in_num_col_dims], width)


@bfloat16_fc.command(when=lambda: is_native(), strided=True)
def _bfloat16_fc_command(
    recorder: Recorder,
    x: Any,
    weight: Any,
    bias: Any,
    *,
    in_num_col_dims: int,
    activation_type: str,
) -> Ref:
    leading = x.shape[:in_num_col_dims]
    x = x.reshape(math.prod(leading), math.prod(x.shape[in_num_col_dims:]))
    width = matmul_shape(x, weight, bias)[2]
    if weight.tensor is not None and is_packed(weight.tensor):
        panels = memoized(weight.tensor, _panels_now)
    else:
        panels = _panels(recorder, weight)
    out = _multiply(recorder, x, panels, contiguous(bias), activation_type or "identity")
    return out.reshape(*leading, width)


# What follows takes refs and a recorder, or tensors and this.
_NOW = SimpleNamespace(empty=partial(torch.empty, dtype=torch.float32, device="cpu"), launch=launch)


def _panels(queue: Any, matrix: Any, transposed: bool = False) -> _Panels:
    matrix, *strides = strided(matrix)
    order = -1 if transposed else 1
    (depth, width), (row, step) = matrix.shape[::order], strides[::order]
    pairs = queue.empty(padded(width), half := (depth + 1) // 2)
    parts = blocks(1, width, threads_for(depth * width * _WORK_PER_VALUE), ALIGNMENT)
    queue.launch(
        [
            _PACK.call(address(pairs, n * half), address(matrix, n * step), row, step, depth, wide)
            for _, _, n, wide in parts
        ]
    )
    return _Panels(pairs, width)


_panels_now = partial(_panels, _NOW)


def _rounded_rows(queue: Any, matrix: Any, row: int) -> Any:
    rows, depth = matrix.shape
    pairs = queue.empty(rows, half := (depth + 1) // 2)
    parts = blocks(rows, 1, threads_for(rows * depth * _WORK_PER_VALUE))
    queue.launch(
        [
            _ROUND.call(address(pairs, top * half), address(matrix, top * row), row, tall, depth)
            for top, tall, _, _ in parts
        ]
    )
    return pairs


def _multiply(queue: Any, a: Any, b: _Panels, bias: Any, activation: str) -> Any:
    a, row, step = strided(a)
    # A transposed left factor is cheaper to lay out in panels, which threads then take whole.
    in_panels, unit = step != 1, 1 if step == 1 else ALIGNMENT
    pairs = _panels(queue, a, transposed=True).pairs if in_panels else _rounded_rows(queue, a, row)
    rows, half = a.shape[0], pairs.shape[1]
    out = queue.empty(rows, b.width)
    parts = blocks(-(-rows // unit), b.width, threads_for(rows * half * b.width), ALIGNMENT)
    chains = [
        _MULTIPLY.call(
            address(out, top * unit * b.width + left),
            b.width,
            address(pairs, top * unit * half),
            in_panels,
            address(b.pairs, left * half),
            address(bias, left),
            min(tall * unit, rows - top * unit),
            half,
            wide,
            ACTIVATION_CODES[activation],
        )
        for top, tall, left, wide in parts
    ]
    queue.launch(chains)
    return out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight, bias)
        return bfloat16_fc(x, weight, bias)

    @staticmethod
    @higher_order_by(lambda ctx: (bfloat16_fc, ctx.saved_tensors))
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, _), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            bfloat16_fc(grad, weight.t(), None) if for_x else None,
            bfloat16_fc(x.t(), grad, None) if for_weight else None,
            grad.sum(0) if for_bias else None,
        )


def _by_onednn(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: str, frozen: bool
) -> Tensor:
    count = len(x)
    if not frozen:
        # In a weight's gradient, the batch's rows lie along the depth.
        if x.stride(1) == 1:
            out = _bucketed(x).mm(weight.bfloat16())[:count].float()
        else:
            out = _bucketed(x.t()).t().mm(_bucketed(weight)).float()
        return (ACTIVATIONS | GELUS)[activation](out if bias is None else out + bias)
    # oneDNN's other activations lose NaN.
    algorithm = _ONEDNN_GELUS.get(activation, "")
    epilogue, blocked = "gelu" if algorithm else "none", memoized(weight, _blocked)
    out = torch.ops.mkldnn._linear_pointwise(
        _bucketed(x), blocked, contiguous(bias), epilogue, [], algorithm
    )
    return ACTIVATIONS["identity" if algorithm else activation](out[:count].float())


def _bucketed(x: Tensor) -> Tensor:
    """oneDNN takes milliseconds over each new shape, so it sees four row counts in each octave."""
    count = len(x)
    extra = -count % max(16, 1 << count.bit_length() >> 3)
    return F.pad(x.bfloat16(), (0, 0, 0, extra)) if extra else x.bfloat16()


def _blocked(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach().t().bfloat16().contiguous(), 128)
