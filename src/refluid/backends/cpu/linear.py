"""A matmul with its bias and activation, alone or in a loop, with their gradients."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from refluid.backends.common.packing import is_packed, memoized, packed
from refluid.backends.cpu.jit.launch import (
    ALIGNMENT,
    address,
    contiguous,
    threads_for,
)
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.backends.cpu.jit.replays import replay
from refluid.backends.cpu.matmul import (
    ACTIVATION_CODES,
    PACKED,
    blocks,
    matmul_calls,
    multiply,
    panels_of,
    prepacked,
)
from refluid.backends.cpu.reductions import sum_chains
from refluid.core.dispatch import KernelFunction, higher_order_by, needs_grad
from refluid.ops.math.linear import fc, linear, matmul_shape
from refluid.ops.math.named_activations import DERIVATIVES, GELUS, activation_grad

# With fewer multiply-adds than these, torch has finished before a native call has started.
_SMALLEST, _SMALLEST_ON_TAPE = 100_000, 2_000_000
_SMALLEST_IN_LOOP = 30_000  # values in the weight
_FEWEST_ROWS_ON_TAPE = 32


class _LoopWeight:
    """A weight in training that a loop multiplies by at every iteration, for one backward pass.

    It is laid out once for each pass, and its gradient is one matmul over all the iterations.
    """

    def __init__(self, weight: Tensor) -> None:
        self.forward, self.backward = packed(weight.detach()), packed(weight.detach().t())
        # Each iteration's input and output gradient. The token makes autograd wait for them all.
        self.steps: list[tuple[Tensor, Tensor]] = []
        self.token = _WeightGradient.apply(weight, self.steps)


def _may_repay(x: Tensor, weight: Tensor, bias: Tensor | None, *, activation: str) -> bool:
    rows, size = x.shape[0], weight.numel()
    if size >= _SMALLEST_IN_LOOP and is_packed(weight):
        return True
    return rows * size > _SMALLEST and (_repays_taping(rows, size) or not needs_grad(weight))


def _repays_taping(rows: int, size: int) -> bool:
    """A few rows use a weight too little to repay laying it out, forward and backward."""
    return rows >= _FEWEST_ROWS_ON_TAPE or rows * size > _SMALLEST_ON_TAPE


@linear.kernel("cpu", torch.float32, when=_may_repay)
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, *, activation: str) -> Tensor:
    rows, depth, width = matmul_shape(x, weight, bias)
    work, recorded = rows * depth * width, needs_grad(x, weight, bias)
    if not work or activation not in ACTIVATION_CODES:
        return NotImplemented
    if recorded and activation in GELUS:
        return GELUS[activation](linear(x, weight, bias))
    learns = recorded and weight.requires_grad
    if learns and depth * width >= _SMALLEST_IN_LOOP and is_packed(weight):
        shared = memoized(weight, _LoopWeight)
        return _LoopLinear.apply(x, shared.token, bias, shared, activation)
    # A single column would leave all but one lane of each vector idle.
    if width == 1 or work <= _SMALLEST or (recorded and not _repays_taping(rows, depth * width)):
        return NotImplemented
    if recorded:
        return _Linear.apply(x, weight, bias, activation)
    return multiply(x, weight, bias, activation)


@linear.command(when=lambda *, activation: activation in ACTIVATION_CODES, strided=True)
def _linear_command(recorder: Recorder, x: Any, weight: Any, bias: Any, *, activation: str) -> Ref:
    rows, depth, width = matmul_shape(x, weight, bias)
    x, bias, out = _with_unit_stride(x), contiguous(bias), recorder.empty(rows, width)
    if (frozen := prepacked(weight)) is not None:
        right = memoized(frozen, panels_of).data_ptr(), 0, 0
    elif weight.strides == PACKED:
        right = weight.address, 0, 0
    else:
        weight = _with_unit_stride(weight)
        right = weight.address, *weight.strides
    parts = blocks(rows, width, threads_for(rows * depth * width), 16 if right[2] else ALIGNMENT)
    target, left, start = (out.address, width), (x.address, *x.strides), (address(bias), 0)
    recorder.launch(matmul_calls(parts, target, left, right, depth, start, activation))
    return out


def _with_unit_stride(matrix: Ref) -> Ref:
    row, step = matrix.strides
    if step == 1 or (row == 1 and step):
        return matrix
    return matrix.contiguous().as_strided(matrix.shape, (matrix.shape[1], 1))


@fc.command(strided=True)
def _fc_command(
    recorder: Recorder,
    x: Ref,
    weight: Ref,
    bias: Any,
    *,
    in_num_col_dims: int,
    activation_type: str,
) -> Ref:
    leading = x.shape[:in_num_col_dims]
    rows = x.reshape(math.prod(leading), math.prod(x.shape[in_num_col_dims:]))
    out = _linear_command(recorder, rows, weight, bias, activation=activation_type or "identity")
    return out.reshape(*leading, out.shape[1])


def _linear_again(ctx: Any) -> tuple[Callable[..., Tensor], Sequence[Tensor]]:
    return partial(linear, activation=ctx.activation), ctx.saved_tensors[:3]


class _Linear(KernelFunction):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, name: str) -> Tensor:
        out, ctx.activation = multiply(x, weight, bias, name), name
        ctx.save_for_backward(x, weight, bias, out if name in DERIVATIVES else None)
        return out

    @staticmethod
    @higher_order_by(_linear_again)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """The gradients that are wanted, in one launch."""
        x, weight, bias, out = ctx.saved_tensors
        grad, x, weight = grad.contiguous(), x.contiguous(), weight.contiguous()
        for_x, for_weight, for_bias, _ = wanted = ctx.needs_input_grad
        d_x = torch.empty_like(x) if for_x else None
        d_weight = torch.empty_like(weight) if for_weight else None
        d_bias = grad.new_empty(bias.shape) if for_bias else None
        addresses = list(map(address, (grad, x, weight, out, d_x, d_weight, d_bias)))
        shapes = (grad.shape, x.shape, weight.shape) * 2 + (grad.shape[1:],)
        replay(_record_gradients, addresses, shapes, ctx.activation, wanted)
        return d_x, d_weight, d_bias, None


def _record_gradients(
    recorder: Recorder, refs: list[Ref], activation: str, wanted: Sequence[bool]
) -> None:
    grad, x, weight, out, d_x, d_weight, d_bias = refs
    if activation in DERIVATIVES:
        grad = activation_grad.commands[0].record(recorder, grad, out, activation=activation)
    (rows, width), depth = grad.shape, len(weight)
    given, threads, chains = (grad.address, width, 1), threads_for(rows * depth * width), []
    if wanted[0]:
        parts, right = blocks(rows, depth, threads), (weight.address, 1, width)
        chains += matmul_calls(parts, (d_x.address, depth), given, right, width)
    if wanted[1]:
        parts, left = blocks(depth, width, threads), (x.address, 1, depth)
        chains += matmul_calls(parts, (d_weight.address, width), left, given, rows)
    if wanted[2]:
        chains += sum_chains(d_bias.address, grad.address, 1, rows, width, 1)
    recorder.launch(chains if threads > 1 else [b"".join(chains)])


class _LoopLinear(KernelFunction):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        token: Tensor,
        bias: Tensor | None,
        weight: _LoopWeight,
        activation: str,
    ) -> Tensor:
        out = multiply(x, weight.forward, bias, activation)
        ctx.derivative, ctx.weight = DERIVATIVES.get(activation), weight
        ctx.bias_shape = None if bias is None else bias.shape
        ctx.save_for_backward(x, out if ctx.derivative else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, out = ctx.saved_tensors
        if ctx.derivative:
            grad = ctx.derivative(grad, out)
        ctx.weight.steps.append((x.detach(), grad))
        for_x, _, for_bias = ctx.needs_input_grad[:3]
        return (
            multiply(grad, ctx.weight.backward) if for_x else None,
            None,
            grad.sum(0).view(ctx.bias_shape) if for_bias else None,
            None,
            None,
        )


class _WeightGradient(KernelFunction):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, steps: list[tuple[Tensor, Tensor]]) -> Tensor:
        ctx.steps = steps
        return weight.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        inputs, grads = map(torch.cat, zip(*ctx.steps))
        ctx.steps.clear()
        return multiply(inputs.t(), grads), None
