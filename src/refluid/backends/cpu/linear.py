"""A matmul with its bias and activation, alone, in a stack or in a loop, with their gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from refluid.backends.common.packing import is_packed, memoized, packed
from refluid.backends.cpu.jit.launch import (
    ALIGNMENT,
    NativeRoutine,
    address,
    contiguous,
    launch,
    threads_for,
)
from refluid.backends.cpu.matmul import ACTIVATION_CODES, MULTIPLY, blocks, multiply, panels_of
from refluid.backends.cpu.pipelines import PipelineStage
from refluid.core.dispatch import higher_order_by, needs_grad
from refluid.ir import Level, VarSpec
from refluid.ops.math.linear import as_matrix, fc, fc_stack, linear, matmul_shape
from refluid.ops.math.named_activations import GELUS

_DERIVATIVE, _COLUMN_SUMS = (
    NativeRoutine("matmul.times_derivative"),
    NativeRoutine("matmul.column_sums"),
)
_DERIVATIVES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda grad, out: torch.ops.aten.threshold_backward.default(grad, out, 0),
    "tanh": torch.ops.aten.tanh_backward.default,
    "sigmoid": torch.ops.aten.sigmoid_backward.default,
}
# With fewer multiply-adds than these, torch has finished before a native call has started.
_SMALLEST, _SMALLEST_ON_TAPE = 100_000, 2_000_000
_SMALLEST_IN_LOOP = 30_000  # values in the weight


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
    size = weight.numel()
    if size >= _SMALLEST_IN_LOOP and is_packed(weight):
        return True
    work = x.shape[0] * size
    return work > _SMALLEST and (work > _SMALLEST_ON_TAPE or not needs_grad(weight))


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
    if width == 1 or work <= (_SMALLEST_ON_TAPE if recorded else _SMALLEST):
        return NotImplemented
    if recorded:
        return _Stack.apply([activation], x, weight, bias)
    return multiply(x, weight, bias, activation)


@fc.stage(when=lambda *, in_num_col_dims: in_num_col_dims == 1)
def _fc_stage(
    x: VarSpec, weight: Tensor, bias: Tensor | None, *, activation_type: str
) -> PipelineStage | None:
    if weight.ndim != 2 or not weight.numel():
        return None
    if bias is not None and bias.numel() != weight.shape[1]:
        return None
    (depth, width), code = weight.shape, ACTIVATION_CODES[activation_type or "identity"]
    panels, bias = memoized(weight, panels_of), contiguous(bias)

    def chains(level: Level, source: int, target: int, _spare: int, _refused: int) -> list[bytes]:
        factors = source, depth, 1, panels.data_ptr(), 0, 0
        rest = target, width, *factors, address(bias), 0, depth, code
        parts = blocks(level.total, width, threads_for(level.total * depth * width), ALIGNMENT)
        return [MULTIPLY.call(*block, *rest) for block in parts]

    return PipelineStage(chains, (depth,), width)


@fc_stack.kernel("cpu", torch.float32)
def _fc_stack(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor | None],
    *,
    in_num_col_dims: int,
    activations: Sequence[str],
) -> Tensor:
    """The layers take a single place on the tape."""
    rows = as_matrix(x, in_num_col_dims)
    if not (needs_grad(rows, *weights, *biases) and _is_large(rows, weights, biases)):
        return NotImplemented
    if not GELUS.keys().isdisjoint(activations):
        return NotImplemented
    out = _Stack.apply(activations, rows, *weights, *biases)
    return out if in_num_col_dims == 1 else out.view(*x.shape[:in_num_col_dims], out.shape[1])


def _is_large(x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor | None]) -> bool:
    """Whether the layers repay native calls. False if they do not fit, which `linear` explains."""
    (rows, width), size = x.shape, 0
    for weight, bias in zip(weights, biases, strict=True):
        shape = weight.shape
        if len(shape) != 2 or shape[0] != width or 0 in shape:
            return False
        size, width = size + width * shape[1], shape[1]
        if bias is not None and bias.numel() != width:
            return False
    return rows * size > _SMALLEST_ON_TAPE


def _stack_again(ctx: Any) -> tuple[Callable[..., Tensor], list[Any]]:
    def stack(activations: Sequence[str], x: Tensor, *tensors: Any) -> Tensor:
        for weight, bias, activation in zip(tensors, tensors[len(activations) :], activations):
            x = linear(x, weight, bias, activation=activation)
        return x

    _, x, *saved = ctx.saved_tensors
    return stack, [ctx.activations, x, *saved[len(ctx.activations) - 1 :]]


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, activations: Sequence[str], x: Tensor, *tensors: Any) -> Tensor:
        """`tensors` has each layer's matrix, then each one's bias."""
        values = [x]
        for layer in zip(tensors, tensors[len(activations) :], activations):
            values.append(multiply(values[-1], *layer))
        ctx.activations = activations
        out = values.pop()
        ctx.save_for_backward(out if activations[-1] in _DERIVATIVES else None, *values, *tensors)
        return out

    @staticmethod
    @higher_order_by(_stack_again)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        out, *saved = ctx.saved_tensors
        activations, needed = ctx.activations, ctx.needs_input_grad[1:]
        count = len(activations)
        if out is not None:
            grad = _DERIVATIVES[activations[-1]](grad, out)
        d_x: Any = grad.contiguous()
        grads: list[Tensor | None] = [None] * (2 * count)
        for layer in reversed(range(count)):
            x, matrix, bias = saved[layer::count]
            d_x, grads[layer], grads[count + layer] = _layer_gradients(
                d_x,
                x.contiguous(),
                matrix.contiguous(),
                bias if needed[1 + count + layer] else None,
                activations[layer - 1] if layer else "identity" if needed[0] else None,
                needed[1 + layer],
            )
        return None, d_x, *grads


def _layer_gradients(
    grad: Tensor, x: Tensor, matrix: Tensor, bias: Tensor | None, below: str | None, learns: bool
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """In one launch, the gradients that are wanted of `x`, of `matrix` and of `bias`.

    That of `x` goes on through `below`, the activation that gave it, and is not wanted without one.
    """
    (rows, width), depth = grad.shape, matrix.shape[0]
    threads, source, chains = threads_for(rows * depth * width), grad.data_ptr(), []
    d_x = d_matrix = d_bias = None
    if below:
        d_x, code = grad.new_empty(rows, depth), ACTIVATION_CODES[below]
        target, factors = d_x.data_ptr(), (source, width, 1, matrix.data_ptr(), 1, width)
        for block in blocks(rows, depth, threads):
            chain = MULTIPLY.call(*block, target, depth, *factors, 0, 0, width, 0)
            if code:
                chain += _DERIVATIVE.call(*block, target, depth, x.data_ptr(), code)
            chains.append(chain)
    if learns:
        d_matrix = grad.new_empty(depth, width)
        rest = d_matrix.data_ptr(), width, x.data_ptr(), 1, depth, source, width, 1, 0, 0, rows, 0
        chains += [MULTIPLY.call(*block, *rest) for block in blocks(depth, width, threads)]
    if bias is not None:
        d_bias = grad.new_empty(bias.shape)
        for _, _, left, wide in blocks(1, width, threads):
            chains.append(
                _COLUMN_SUMS.call(address(d_bias, left), address(grad, left), width, rows, wide)
            )
    if threads == 1:
        chains = [b"".join(chains)]
    launch(chains)
    return d_x, d_matrix, d_bias


class _LoopLinear(torch.autograd.Function):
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
        ctx.derivative, ctx.weight = _DERIVATIVES.get(activation), weight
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


class _WeightGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, steps: list[tuple[Tensor, Tensor]]) -> Tensor:
        ctx.steps = steps
        return weight.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        inputs, grads = map(torch.cat, zip(*ctx.steps))
        ctx.steps.clear()
        return multiply(inputs.t(), grads), None
