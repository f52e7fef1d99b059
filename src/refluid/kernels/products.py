"""Matrix products, with bias and activation."""

from functools import cached_property, lru_cache
from typing import Any, overload

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from refluid.errors import EnforceNotMet
from refluid.kernels.activations import ACTIVATIONS, activation_named
from refluid.kernels.checks import check_size, matrix_shape
from refluid.kernels.dispatch import on_tape, tunable
from refluid.kernels.launch import (
    ALIGNMENT,
    Routine,
    address,
    contiguous,
    launch,
    padded,
    threads_for,
)

PACK, MULTIPLY = Routine("products.pack"), Routine("products.multiply_part")

_CODES = {name: code for code, name in enumerate(ACTIVATIONS)}
_SLOPES = {
    "relu": lambda grad, out: torch.ops.aten.threshold_backward.default(grad, out, 0),
    "tanh": torch.ops.aten.tanh_backward.default,
    "sigmoid": torch.ops.aten.sigmoid_backward.default,
}
# With fewer multiply-adds than these, torch has finished before a native call has started.
_SMALLEST, _SMALLEST_ON_TAPE = 100_000, 2_000_000
_SMALLEST_REPEATED = 30_000  # values in the weight


class Packed:
    """A weight that no longer changes. Its layout for the kernel is made on first use."""

    def __init__(self, original: Tensor) -> None:
        self.original = original
        self.memo: Any = None  # what a kernel worked out when it last used this weight

    @cached_property
    def panels(self) -> Tensor:
        return pack_matrices([self.original])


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


Weight = Tensor | Packed


def pack(weight: Tensor) -> Packed:
    """Lay out a [K, N] weight once, for many products."""
    repays = on_tape(weight) and tunable(weight) and weight.numel() >= _SMALLEST_REPEATED
    return Repeated(weight) if repays else Packed(weight)


@overload
def unpacked(weight: Weight) -> Tensor: ...
@overload
def unpacked(weight: None) -> None: ...
def unpacked(weight: Weight | None) -> Tensor | None:
    return weight.original if isinstance(weight, Packed) else weight


def linear(
    x: Tensor, weight: Weight, bias: Tensor | None = None, activation: str = "identity"
) -> Tensor:
    """`activation(x @ weight + bias)`, for a matrix `x`."""
    matrix = unpacked(weight)
    rows, depth, width = product_shape(x, matrix, bias)
    activate = activation_named(activation)
    work = rows * depth * width
    # A single column would leave all but one lane of each vector idle.
    if type(weight) is Repeated and work and tunable(x, bias):
        return _Step.apply(x, weight.token, bias, weight, activation)
    if work > _SMALLEST and width > 1 and tunable(x, matrix, bias):
        if not on_tape(x, matrix, bias):
            return multiply(x, weight, bias, activation)
        if work > _SMALLEST_ON_TAPE:
            return _Linear.apply(x, matrix, bias, weight, activation)
    if bias is None:
        return activate(x.mm(matrix))
    return activate((bias if bias.dim() == 1 else bias.reshape(width)).addmm(x, matrix))


def product_shape(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[int, int, int]:
    """The rows, depth and width of `x @ weight + bias`, which must fit together."""
    (rows, depth), (height, width) = matrix_shape("x", x), matrix_shape("the weight", weight)
    if depth != height:
        raise EnforceNotMet(f"cannot multiply shapes {[rows, depth]} and {[height, width]}")
    check_size("the bias", bias, width)
    return rows, depth, width


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, matrix: Tensor, bias: Tensor | None, weight: Weight, activation: str
    ) -> Tensor:
        out = multiply(x, weight, bias, activation)
        ctx.slope = _SLOPES.get(activation)
        ctx.bias_shape = None if bias is None else bias.shape
        ctx.save_for_backward(x, matrix, out if ctx.slope else None)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, matrix, out = ctx.saved_tensors
        if ctx.slope:
            grad = ctx.slope(grad, out)
        for_x, for_matrix, for_bias = ctx.needs_input_grad[:3]
        return (
            multiply(grad, matrix.t()) if for_x else None,
            multiply(x.t(), grad) if for_matrix else None,
            grad.sum(0).view(ctx.bias_shape) if for_bias else None,
            None,
            None,
        )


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


def multiply(
    a: Tensor,
    b: Weight,
    bias: Tensor | None = None,
    activation: str = "identity",
    onto: Tensor | None = None,
) -> Tensor:
    """The native product, of checked float32 matrices that are not empty.

    With `onto`, a contiguous matrix, the product is added to that and not to a bias.
    """
    a, a_row, a_step = strided(a)
    rows, depth = a.shape
    width = unpacked(b).shape[1]
    b, b_row, b_step = operand(b)
    out = a.new_empty(rows, width) if onto is None else onto
    initial, initial_row = (contiguous(bias), 0) if onto is None else (onto, width)
    factors = a.data_ptr(), a_row, a_step, b.data_ptr(), b_row, b_step
    rest = out.data_ptr(), width, *factors, address(initial), initial_row, depth, _CODES[activation]
    blocks = _blocks(rows, width, threads_for(rows * depth * width), 16 if b_step else ALIGNMENT)
    launch([MULTIPLY.call(*block, *rest) for block in blocks])
    return out


def strided(matrix: Tensor) -> tuple[Tensor, int, int]:
    """The matrix, or a copy, with its two strides: one of them is 1, and the second is not 0."""
    row, step = matrix.stride()
    if step == 1 or (row == 1 and step):
        return matrix, row, step
    return matrix.contiguous(), matrix.shape[1], 1


def operand(weight: Weight) -> tuple[Tensor, int, int]:
    """A right factor and its strides, which are 0 if it is packed."""
    return (weight.panels, 0, 0) if type(weight) is Packed else strided(unpacked(weight))


def pack_matrices(matrices: list[Tensor]) -> Tensor:
    """The panels of each matrix, one after the other."""
    sources = [strided(matrix) for matrix in matrices]
    sizes = [matrix.shape[0] * padded(matrix.shape[1]) for matrix in matrices]
    panels = matrices[0].new_empty(sum(sizes))
    chain, offset = b"", 0
    for (matrix, row, step), size in zip(sources, sizes):
        chain += PACK.call(address(panels, offset), matrix.data_ptr(), row, step, *matrix.shape)
        offset += size
    launch([chain])
    return panels


@lru_cache(maxsize=256)
def _blocks(rows: int, width: int, parts: int, multiple: int) -> list[tuple[int, int, int, int]]:
    """Cut a result into at most `parts` blocks, as (top, height, left, width)."""

    def shape(across: int) -> tuple[int, int]:
        return -(-rows // (parts // across)), -(-width // (across * multiple)) * multiple

    # Each block packs its own columns and reads its own rows, which favours squarer ones.
    shapes = [shape(across) for across in range(1, parts + 1) if parts % across == 0]
    tall, wide = min(shapes, key=lambda each: (each[0] + 6) * (each[1] + 12))
    return [
        (top, min(tall, rows - top), left, min(wide, width - left))
        for top in range(0, rows, tall)
        for left in range(0, width, wide)
    ]
