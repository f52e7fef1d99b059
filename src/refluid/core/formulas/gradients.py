"""The gradient of a formula, as another formula."""

from functools import lru_cache
from typing import NamedTuple

from refluid.core.formulas.expressions import (
    CONSTANT,
    INPUT,
    Expr,
    Formula,
    Output,
    View,
    constant,
    read,
    trace,
)
from refluid.core.formulas.functions import FUNCTIONS, zeros_like


class Gradient(NamedTuple):
    """Its positions count through the inputs, the outputs, their gradients and its own outputs."""

    formula: Formula
    # What its formula takes.
    reads: list[int]
    # For each input its gradient, if any, still to be summed over the axes where it was broadcast.
    results: list[int | None]


@lru_cache(maxsize=1024)
def gradient_of(formula: Formula, wanted: tuple[bool, ...], given: tuple[bool, ...]) -> Gradient:
    """For the `wanted` inputs, from the outputs whose gradients are `given`. Those have one shape.

    It computes again all that it needs but the outputs, so the forward pass keeps nothing else.
    """
    first_output = len(formula.inputs)
    first_grad = first_output + len(formula.outputs)
    known: dict[int, Expr] = {}
    grads: dict[int, Expr] = {}

    def accumulate(step: int, grad: Expr) -> None:
        grads[step] = grads[step] + grad if step in grads else grad

    for position, (parts, axis) in enumerate(formula.outputs):
        view = View(0, len(parts), axis)
        for part, step in enumerate(parts):
            known[step] = read(first_output + position, view, part)
            if given[position]:
                accumulate(step, read(first_grad + position, view, part))

    values: list[Expr] = []
    for step, (function, args) in enumerate(formula.steps):
        if step in known:
            values.append(known[step])
        elif function == INPUT:
            values.append(read(args[0], formula.inputs[args[0]], args[1]))
        elif function == CONSTANT:
            values.append(constant(float(*args)))
        else:
            values.append(Expr(function, tuple(values[each] for each in args)))

    of_parts: list[dict[int, Expr]] = [{} for _ in formula.inputs]
    for step, (function, args) in reversed(list(enumerate(formula.steps))):
        if step not in grads or function == CONSTANT:
            continue
        if function == INPUT:
            of_parts[args[0]][args[1]] = grads[step]
        elif vjp := FUNCTIONS[function].vjp:
            found = vjp(grads[step], values[step], *(values[each] for each in args))
            for arg, grad in zip(args, found if isinstance(found, tuple) else [found]):
                if grad is not None:
                    accumulate(arg, grad)

    joined = [
        _joined(parts, view) if parts and needed else None
        for parts, view, needed in zip(of_parts, formula.inputs, wanted)
    ]
    return _assembled(joined, first_grad + len(formula.outputs))


def _joined(parts: dict[int, Expr], view: View) -> Output:
    unread = zeros_like(next(iter(parts.values())))
    return Output(tuple(parts.get(part, unread) for part in range(view.parts)), view.axis)


def _assembled(grads: list[Output | None], first_result: int) -> Gradient:
    """A gradient that is only passed on is not copied, and one that is shared is made once."""
    computed: dict[Output, int] = {}

    def position(grad: Output) -> int:
        first, *others = grad.parts
        if not others and first.function == INPUT and first.args[1].parts == 1:
            return first.args[0]
        return computed.setdefault(grad, first_result + len(computed))

    results = [None if grad is None else position(grad) for grad in grads]
    return Gradient(*trace(list(computed)), results)
