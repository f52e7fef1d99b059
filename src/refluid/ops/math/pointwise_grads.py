"""The `vjp` rule of each operator that has a formula, which is derived from that formula."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import refluid.ops.math.activations
import refluid.ops.nn.norms  # noqa: F401  These declare formulas too.
from refluid.core.formulas.expressions import Formula
from refluid.core.formulas.gradients import gradient_of
from refluid.core.interpreter import bind
from refluid.core.primitive import REGISTRY, Primitive, operator
from refluid.core.shapes import same_size
from refluid.ir import VarSpec, VarType
from refluid.ops.math.basic import sum_
from refluid.ops.math.pointwise import flattened, formula_of, map_slots, pointwise


@operator("Grad, X -> Out", infer=lambda grad, x: x, shape_only=["X"], no_grad=["X"], internal=True)
def sum_to(grad: Tensor, x: Tensor, *, trailing: int = 0) -> Tensor:
    """Sum over the axes along which `x`, followed by so many axes of size 1, was broadcast."""
    if grad.shape == x.shape:
        return grad
    if not x.numel():  # `sum` leaves out an empty term.
        return torch.zeros_like(x)
    return grad.sum_to_size(*x.shape, *[1] * trailing).reshape(x.shape)


def _same_shape(first: VarSpec, second: VarSpec) -> bool:
    return first.rank == second.rank and all(map(same_size, first.shape, second.shape))


def _input_grads(
    formula: Formula, inputs: Sequence[Any], outputs: Sequence[Any], grads: Sequence[Any]
) -> list[list[Any]]:
    """The terms of each input's gradient. Outputs that may differ in shape give a term each."""
    terms: list[list[Any]] = [[] for _ in inputs]
    left = [position for position, grad in enumerate(grads) if grad]
    while left:
        first = outputs[left[0]].spec
        alike = [i for i in left if _same_shape(first, outputs[i].spec)] or left[:1]
        left = [each for each in left if each not in alike]
        given = tuple(position in alike for position in range(len(grads)))
        backward, reads, results = gradient_of(formula, (True,) * len(inputs), given)
        values = [*inputs, *outputs, *grads]
        # A gradient has its output's shape, whatever its own symbols say.
        full = [first] * len(values)
        if reads:
            lods = [grads[alike[0]]] * len(backward.outputs)
            values += bind(pointwise, [values[each] for each in reads], lods, formula=backward)
            full += (replace(first, shape=()) if x.parts[1:] else first for x in backward.outputs)
        for found, position, x, view in zip(terms, results, inputs, formula.inputs):
            if position is not None and _same_shape(full[position], x.spec):
                found.append(values[position])
            elif position is not None:
                found.append(bind(sum_to, values[position], x, trailing=view.trailing))
    return terms


def _total(terms: list[Any]) -> Any:
    return bind(sum_, terms) if terms[1:] else next(iter(terms), None)


@pointwise.vjp
def _pointwise_vjp(grad: list[Any], inputs: list[Any], out: list[Any], *, formula: Formula) -> Any:
    if any(output.parts[1:] for output in formula.outputs):
        return NotImplemented
    return list(map(_total, _input_grads(formula, inputs, out, grad))), None


@sum_.vjp
def _sum_vjp(grad: Any, terms: list[Any]) -> Any:
    """Any term may be empty, even the first, whose shape the sum is declared to have."""
    specs = [each.spec for each in (grad, *terms)]
    if not all(s.kind is VarType.LOD_TENSOR and s.dtype is VarType.FP32 for s in specs):
        return NotImplemented
    alike = all(_same_shape(term.spec, terms[0].spec) for term in terms)
    return ([grad if alike else bind(sum_to, grad, term) for term in terms],)


def _define_vjp(op: Primitive) -> None:
    def rule(grad: Any, *residuals: Any, **attrs: Any) -> Any:
        *slots, out = residuals
        values = flattened(slots)
        specs = [each.spec for each in (*values, out)]
        dense = all(s.kind is VarType.LOD_TENSOR and s.dtype is VarType.FP32 for s in specs)
        if not (dense and (found := formula_of(op, map_slots(slots, lambda x: x.spec), attrs))):
            return NotImplemented
        formula, positions = found
        terms: list[list[Any]] = [[] for _ in values]
        for position, more in zip(
            positions, _input_grads(formula, [values[i] for i in positions], [out], [grad])
        ):
            terms[position] += more
        totals = map(_total, terms)
        return tuple(map_slots(slots, lambda _: next(totals)))

    # A rule names what it takes.
    names = ["grad", *list(inspect.signature(op.reference).parameters)[: len(op.inputs)], "out"]
    parameters = [inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in names]
    rest = inspect.Parameter("attrs", inspect.Parameter.VAR_KEYWORD)
    vars(rule)["__signature__"] = inspect.Signature([*parameters, rest])
    op.vjp(rule)


for _op in list(REGISTRY.values()):
    if _op.formula_rule and not (_op.vjp_rule or _op.internal):
        _define_vjp(_op)
