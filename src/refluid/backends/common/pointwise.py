"""Puts generated kernels on the tape, with a formula's gradient as the backward pass."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from refluid.core.dispatch import needs_grad
from refluid.core.formulas.expressions import Formula
from refluid.core.formulas.gradients import gradient_of
from refluid.ops.math.pointwise import pointwise

# From the inputs to the outputs.
Run = Callable[[Sequence[Tensor]], list[Tensor]]


def is_float32(formula: Formula, dtypes: Sequence[torch.dtype]) -> bool:
    """Whether all its arithmetic is in float32, with inputs of these dtypes."""

    def apply(function: str, *args: bool) -> bool:
        return function == "to_float32" or all(args)

    steps = formula.fold(lambda i, _: dtypes[i] is torch.float32, lambda _: True, apply)
    return all(all(output.parts) for output in formula.results(steps))


def recorded(run: Run, formula: Formula, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Run the kernel of a formula whose outputs' parts all have one shape."""
    return list(_Pointwise.apply((run, formula), *inputs)) if needs_grad(*inputs) else run(inputs)


@lru_cache(maxsize=1024)
def _needs(formula: Formula, wanted: tuple[bool, ...]) -> tuple[list[int], list[int]]:
    """The inputs and outputs that the backward pass reads, and the outputs without a gradient."""
    given = tuple(any(wanted[i] for i in inputs) for inputs in formula.dependencies)
    reads = gradient_of(formula, wanted, given).reads
    saved = sorted({each for each in reads if each < len(wanted) + len(given)})
    return saved, [position for position, active in enumerate(given) if not active]


class _Pointwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: tuple[Run, Formula], *inputs: Tensor) -> tuple[Tensor, ...]:
        run, formula = kernel
        outputs = run(inputs)
        saved, constant = _needs(formula, ctx.needs_input_grad[1:])
        values = *inputs, *outputs
        ctx.call = formula, saved, [x.shape for x in inputs]
        ctx.save_for_backward(*[values[each] for each in saved])
        ctx.set_materialize_grads(False)
        if constant:
            ctx.mark_non_differentiable(*[outputs[each] for each in constant])
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        formula, saved, shapes = ctx.call
        given = tuple([grad is not None for grad in grads])
        backward, reads, results = gradient_of(formula, ctx.needs_input_grad[1:], given)
        values: list[Any] = [*[None] * (len(shapes) + len(grads)), *grads]
        for position, tensor in zip(saved, ctx.saved_tensors):
            values[position] = tensor
        if reads:
            values += pointwise([values[each] for each in reads], [], formula=backward)
        found: list[Tensor | None] = [None]
        for position, shape, view in zip(results, shapes, formula.inputs):
            grad = None if position is None else values[position]
            if grad is not None and grad.shape != shape:
                grad = grad.sum_to_size(*shape, *[1] * view.trailing).reshape(shape)
            found.append(grad)
        return tuple(found)
