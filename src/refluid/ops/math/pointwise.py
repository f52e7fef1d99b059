"""A chain of pointwise operators as one operator, whose attribute is their formula."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import count
from typing import Any

import torch
from torch import Tensor

from refluid.core.formulas.expressions import CONSTANT, INPUT, Formula, Output, View, trace
from refluid.core.formulas.functions import FUNCTIONS
from refluid.core.formulas.operands import Operand
from refluid.core.primitive import Primitive, operator
from refluid.core.signatures import apply_rule
from refluid.ir import VarSpec, VarType
from refluid.ops.math.elementwise import broadcast_shape


def _resized(x: VarSpec, axis: int, times: int, parts: int) -> VarSpec:
    shape = list(x.shape)
    if shape and times != parts:
        shape[axis] = shape[axis] * times // parts if shape[axis] >= 0 else -1
    return x.with_shape(*shape)


def part_spec(x: VarSpec, view: View) -> VarSpec:
    """The type of what a formula reads of a tensor."""
    return _resized(x.with_shape(*x.shape, *[1] * view.trailing), view.axis, 1, view.parts)


def _broadcast(function: str, *specs: VarSpec | None) -> VarSpec:
    spec = reduce(lambda x, y: broadcast_shape(x, y, axis=-1), filter(None, specs))
    return spec.with_dtype(VarType.FP32) if function == "to_float32" else spec


def _pointwise_shape(inputs: list[VarSpec], *, formula: Formula) -> list[VarSpec]:
    specs = formula.fold(
        lambda i, _: part_spec(inputs[i], formula.inputs[i]), lambda _: None, _broadcast
    )
    return [_resized(parts[0], axis, len(parts), 1) for parts, axis in formula.results(specs)]


@operator(
    "X, LoDs -> Out", infer=_pointwise_shape, lod_from="LoDs", no_grad=["LoDs"], internal=True
)
def pointwise(inputs: list[Tensor], lods: list[Tensor], *, formula: Formula) -> list[Tensor]:
    """Evaluate the formula. Each output takes the LoD of its item of `lods`."""
    parts = [_parts(x, view) for x, view in zip(inputs, formula.inputs)]
    values: list[Any] = []
    for (function, args), expiring in zip(formula.steps, _expiring(formula)):
        if function == INPUT:
            values.append(parts[args[0]][args[1]])
        elif function == CONSTANT:
            values.append(float(*args))
        else:
            values.append(FUNCTIONS[function].reference(*[values[each] for each in args]))
        for step in expiring:
            values[step] = None
    return [
        torch.cat(each, axis) if each[1:] else each[0] for each, axis in formula.results(values)
    ]


def _parts(x: Tensor, view: View) -> Sequence[Tensor]:
    x = x[(..., *[None] * view.trailing)] if view.trailing else x
    return x.chunk(view.parts, view.axis) if view.parts > 1 else [x]


@lru_cache(maxsize=1024)
def _expiring(formula: Formula) -> list[list[int]]:
    """For each step, those that nothing needs after it."""
    needed = {step for output in formula.outputs for step in output.parts}
    found = []
    for function, args in reversed(formula.steps):
        found.append([] if function in (INPUT, CONSTANT) else list(set(args) - needed))
        needed.update(found[-1])
    return found[::-1]


def flattened(slots: Sequence[Any]) -> list[Any]:
    """What fills the slots, as one list."""
    items = (item for each in slots for item in (each if isinstance(each, list) else [each]))
    return [item for item in items if item is not None]


def map_slots(slots: Sequence[Any], change: Callable[[Any], Any]) -> list[Any]:
    """The slots, with each item that fills them changed, in order."""
    return [
        map_slots(each, change) if type(each) is list else None if each is None else change(each)
        for each in slots
    ]


def formula_of(
    op: Primitive, specs: Sequence[Any], attrs: Mapping[str, Any]
) -> tuple[Formula, list[int]] | None:
    """What an operator computes from inputs of these types, if a formula can say it.

    With the formula come the positions of its inputs among all the operator's tensors.
    """
    if op is pointwise:
        return attrs["formula"], list(range(len(specs[0])))
    positions = count()
    operands = map_slots(specs, lambda spec: Operand(next(positions), spec))
    expr = op.formula_rule and apply_rule(op.formula_rule, operands, attrs)
    if expr is None:
        return None
    dtypes = {spec.dtype for spec in flattened(specs)}
    of_floats = len(dtypes) == 1 and dtypes.pop().is_floating
    return trace([Output((expr,))]) if of_floats or expr.function == "to_float32" else None
