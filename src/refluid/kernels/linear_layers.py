"""A product with its bias and activation, alone, in a stack or in a loop, with their gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from refluid.core.dispatch import first_order, needs_grad, supports_kernel
from refluid.ir import Level
from refluid.kernels.activations import activation_named
from refluid.kernels.launch import ALIGNMENT, Routine, address, contiguous, launch, threads_for
from refluid.kernels.pipelines import Stage
from refluid.kernels.products import (
    ACTIVATION_CODES,
    MULTIPLY,
    Packed,
    Weight,
    blocks,
    multiply,
    product_shape,
    unpacked,
)

_SLOPE, _COLUMN_SUMS = Routine("products.times_slope"), Routine("products.column_sums")
_SLOPES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda grad, out: torch.ops.aten.threshold_backward.default(grad, out, 0),
    "tanh": torch.ops.aten.tanh_backward.default,
    "sigmoid": torch.ops.aten.sigmoid_backward.default,
}
# With fewer multiply-adds than these, torch has finished before a native call has started.
_SMALLEST, _SMALLEST_ON_TAPE = 100_000, 2_000_000
_SMALLEST_REPEATED = 30_000  # values in the weight


class Repeated(Packed):
    """A weight in training that a loop multiplies by at every step, for one backward pass.

    It is laid out once for each direction, and its gradient is one product over all the steps.
    """

    def __init__(self, original: Tensor) -> None:
        super().__init__(original)
        self.forward, self.backward = Packed(original.detach()), Packed(original.detach().t())
        # Each step's input and output gradient. The token makes autograd wait for them all.
        self.steps: list[tuple[Tensor, Tensor]] = []
        self.token = _WeightGradient.apply(original, self.steps)


def pack(weight: Tensor) -> Packed:
    """Lay out a [K, N] weight once, for many products."""
    repays = needs_grad(weight) and supports_kernel(weight) and weight.numel() >= _SMALLEST_REPEATED
    return Repeated(weight) if repays else Packed(weight)


def linear(
    x: Tensor, weight: Weight, bias: Tensor | None = None, activation: str = "identity"
) -> Tensor:
    """`activation(x @ weight + bias)`, for a matrix `x`."""
    matrix = unpacked(weight)
    rows, depth, width = product_shape(x, matrix, bias)
    activate = activation_named(activation)
    work = rows * depth * width
    if type(weight) is Repeated and work and supports_kernel(x, bias):
        return _Step.apply(x, weight.token, bias, weight, activation)
    # A single column would leave all but one lane of each vector idle.
    if supports_kernel(x, matrix, bias) and work > _SMALLEST and width > 1:
        if not needs_grad(x, matrix, bias):
            return multiply(x, weight, bias, activation)
        if work > _SMALLEST_ON_TAPE:
            return _Stack.apply([weight], [activation], x, matrix, bias)
    if bias is None:
        return activate(x.mm(matrix))
    return activate((bias if bias.dim() == 1 else bias.reshape(width)).addmm(x, matrix))


def linear_stage(weight: Weight, bias: Tensor | None, activation: str) -> Stage | None:
    """`linear`, for a pipeline."""
    matrix, bias = unpacked(weight), contiguous(bias)
    if type(weight) is not Packed or matrix.ndim != 2 or not matrix.numel():
        return None
    if not supports_kernel(matrix, bias) or (bias is not None and bias.numel() != matrix.shape[1]):
        return None
    (depth, width), code = matrix.shape, ACTIVATION_CODES[activation]

    def chains(level: Level, source: int, target: int, _spare: int, _refused: int) -> list[bytes]:
        factors = source, depth, 1, weight.panels.data_ptr(), 0, 0
        rest = target, width, *factors, address(bias), 0, depth, code
        parts = blocks(level.total, width, threads_for(level.total * depth * width), ALIGNMENT)
        return [MULTIPLY.call(*block, *rest) for block in parts]

    return Stage(chains, (depth,), width)


def linear_stack(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor | None],
    activations: Sequence[str],
) -> Tensor:
    """`linear` layers, each reading the one before. They take a single place on the tape."""
    tensors = x, *weights, *biases
    if supports_kernel(*tensors) and needs_grad(*tensors) and _is_large(x, weights, biases):
        return _Stack.apply(weights, activations, *tensors)
    for layer in zip(weights, biases, activations, strict=True):
        x = linear(x, *layer)
    return x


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


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weights: Sequence[Weight], activations: Sequence[str], x: Tensor, *tensors: Any
    ) -> Tensor:
        """`tensors` has each layer's matrix, then each one's bias."""
        values = [x]
        for layer in zip(weights, tensors[len(weights) :], activations):
            values.append(multiply(values[-1], *layer))
        ctx.activations = activations
        out = values.pop()
        ctx.save_for_backward(out if activations[-1] in _SLOPES else None, *values, *tensors)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        out, *saved = ctx.saved_tensors
        activations, needed = ctx.activations, ctx.needs_input_grad[2:]
        count = len(activations)
        if out is not None:
            grad = _SLOPES[activations[-1]](grad, out)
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
        return None, None, d_x, *grads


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
                chain += _SLOPE.call(*block, target, depth, x.data_ptr(), code)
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


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, token: Tensor, bias: Tensor | None, weight: Repeated, activation: str
    ) -> Tensor:
        out = multiply(x, weight.forward, bias, activation)
        ctx.slope, ctx.weight = _SLOPES.get(activation), weight
        ctx.bias_shape = None if bias is None else bias.shape
        ctx.save_for_backward(x, out if ctx.slope else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, out = ctx.saved_tensors
        if ctx.slope:
            grad = ctx.slope(grad, out)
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
