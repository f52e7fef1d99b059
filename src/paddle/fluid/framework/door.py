"""The one way into a program: checks an operator, infers its outputs and notes the user's line."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import refluid
from paddle.fluid import unique_name
from paddle.fluid.core.op_description import set_attrs
from paddle.fluid.framework.shape_hints import weakened
from paddle.fluid.framework.variable import Variable, as_list
from refluid.core.primitive import Primitive
from refluid.errors import EnforceNotMet
from refluid.ir import OpDesc, VarSpec
from refluid.ops import lookup
from refluid.ops.compatibility import has_attribute

if TYPE_CHECKING:
    from paddle.fluid.framework.block import Block

Slots = dict[str, list[Variable]]
_MISFITS = (EnforceNotMet, IndexError, ValueError)
_OUR_FOLDERS = tuple(
    str(folder / "_")[:-1] for folder in (Path(__file__).parents[2], Path(refluid.__file__).parent)
)


def describe_op(
    block: Block,
    op_type: str,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    attrs: Mapping[str, Any],
    name_outputs: str | None = None,
) -> OpDesc:
    """Build an operator for a block, and declare what its outputs will hold.

    With `name_outputs`, outputs that were not given become new variables, numbered after it.
    """
    op = OpDesc(op_type, role=block.program._op_role, origin=users_line())
    read: Slots = {}
    with _blaming(op, read):
        read.update(_variables(block, inputs))
        written = _variables(block, outputs)
        if op_type not in ("feed", "fetch", "read"):
            definition = lookup(op_type)
            # As in the original, an attribute that the operator lacks is dropped.
            attrs = {name: attrs[name] for name in attrs if has_attribute(definition, name)}
            definition.check_input_slots(list(read))
            specs = _infer(definition, read, written, definition.decode_attrs(_given(attrs)))
            if name_outputs:
                _create_outputs(block, definition, specs, written, name_outputs)
            _declare(specs, written, any(v.shape_is_hint for g in read.values() for v in g))
        set_attrs(op, _given(attrs))
    op.inputs = {slot: [var.name for var in group] for slot, group in read.items()}
    op.outputs = {slot: [var.name for var in group] for slot, group in written.items()}
    return op


def users_line() -> str:
    """The innermost call on the stack that is not ours."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_OUR_FOLDERS)
        or frame.f_globals.get("__name__") == "contextlib"
    ):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _given(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attrs.items() if value is not None}


def _variables(block: Block, slots: Mapping[str, Any]) -> Slots:
    def resolve(slot: str, item: Any) -> Variable:
        if not isinstance(item, Variable | str):
            raise TypeError(f"{slot} must be a Variable, not {type(item).__name__}")
        return block._var_recursive(item) if isinstance(item, str) else item

    groups = {slot: [resolve(slot, item) for item in as_list(g)] for slot, g in slots.items()}
    return {slot: group for slot, group in groups.items() if group}


def _infer(op: Primitive, read: Slots, written: Slots, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """What each output will hold, as far as that is known."""
    slots = [(s, (written if s.previous else read).get(s.name, [])) for s in op.inputs]
    for slot, group in slots:
        if len(group) > 1 and not slot.many:
            raise ValueError(f"{slot.name} takes one variable, not {len(group)}")
    if op.declares is None:
        return {}

    def apply_rule(changed: Mapping[str, VarSpec]) -> dict[str, Any]:
        arguments: list[Any] = []
        for slot, group in slots:
            specs = [changed.get(var.name, var.spec) for var in group]
            arguments.append((specs if slot.many else specs[0]) if specs else None)
        found = op.output_specs(arguments, attrs, declared=True)
        return dict(zip((slot.name for slot in op.outputs), found))

    try:
        return apply_rule({})
    except _MISFITS as error:
        inputs = [var for slot in op.inputs for var in read.get(slot.name, ())]
        if any(not var.shape for var in inputs):
            return {}  # An input has no declared shape, so the checks wait for the run.
        for changed in weakened(op.name, {v.name: v.spec for v in inputs if v.shape_is_hint}):
            with suppress(*_MISFITS):
                return apply_rule(changed)
        if isinstance(error, EnforceNotMet):
            raise
        raise EnforceNotMet("an input has the wrong number of axes") from error


def _create_outputs(
    block: Block, op: Primitive, specs: dict[str, Any], written: Slots, prefix: str
) -> None:
    for slot in [*(slot.name for slot in op.outputs), *op.scratch]:
        if slot not in written and (group := as_list(specs.get(slot, VarSpec()))):
            written[slot] = [block.create_var(name=unique_name.generate(prefix)) for _ in group]


def _declare(specs: dict[str, Any], written: Slots, as_hints: bool) -> None:
    for slot, group in written.items():
        inferred = as_list(specs.get(slot))
        if inferred and len(inferred) != len(group):
            raise ValueError(f"{slot} takes {len(inferred)} variables, not {len(group)}")
        for var, spec in zip(group, inferred):
            var.ir.spec, var.shape_is_hint = spec, as_hints


@contextmanager
def _blaming(op: OpDesc, read: Slots) -> Iterator[None]:
    try:
        yield
    except (EnforceNotMet, TypeError, ValueError) as error:
        shown = [(slot, var) for slot, group in read.items() for var in group][:8]
        inputs = "".join(f"\n  {slot} = {var.name}: {var.spec}" for slot, var in shown)
        raise type(error)(f"{op.type}: {error}{inputs}\n  built at {op.origin}") from None
