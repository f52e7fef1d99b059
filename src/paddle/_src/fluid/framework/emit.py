"""`bind`, spelled with the names of an operator's slots. Every interpreter shares this path."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

from refluid.core.interpreter import bind, current_interpreter
from refluid.core.primitive import Primitive
from refluid.ops import lookup
from refluid.ops.compatibility import has_attribute

if TYPE_CHECKING:
    from paddle._src.fluid.framework.block import Block

# The block that the program builder adds to, if not the current one, and whether at its front.
insertion_point: ContextVar[tuple["Block | None", bool]] = ContextVar(
    "insertion_point", default=(None, False)
)


def emit(op_type: str, /, name: Any = None, **arguments: Any) -> Any:
    """A whole layer that is one operator and is named after it. See `emit_named`."""
    return emit_from(op_type, None if name is None else f"{name}.tmp", arguments)


def emit_named(op_type: str, prefix: str | None, /, **arguments: Any) -> Any:
    """Bind an operator, given its slots and attributes by name, and return its outputs.

    Outputs that are not given become variables named `prefix_0`, `prefix_1` and so on, or are left
    out if the prefix is empty. The result is a variable, a list for a slot of many, or a tuple for
    several slots. With `stop_gradient=True`, gradients end at the outputs.
    """
    return emit_from(op_type, prefix, arguments)


@cache
def _slots_of(op_type: str) -> tuple[Primitive, list[tuple[str, bool]], tuple[str, ...]]:
    op = lookup(op_type)
    inputs = [(slot.name, bool(slot.previous)) for slot in op.inputs]
    return op, inputs, (*(slot.name for slot in op.outputs), *op.scratch)


def emit_from(op_type: str, prefix: str | None, arguments: dict[str, Any]) -> Any:
    """`emit_named`, from a dictionary that it may change. Each eager layer pays for this path."""
    op, inputs, outputs = _slots_of(op_type)
    values, out = [], {}
    for slot, is_output in inputs:
        values.append(arguments.get(slot) if is_output else arguments.pop(slot, None))
    for slot in outputs:
        if slot in arguments:
            out[slot] = arguments.pop(slot)
    stop_gradient = arguments.pop("stop_gradient", False)
    result = current_interpreter()(op, values, arguments, out, prefix)
    if stop_gradient:
        for group in result if len(op.outputs) > 1 else [result]:
            for var in group if isinstance(group, list | tuple) else [group]:
                if var is not None:
                    var.stop_gradient = True
    return result


def run_op(
    op_type: str,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    attrs: Mapping[str, Any],
    stop_gradient: bool | None,
) -> None:
    """`emit_named`, from the arguments of `append_op`, in which any slot may hold a list."""
    op = lookup(op_type)
    many = {slot.name for slot in (*op.inputs, *op.outputs) if slot.many}
    slots = {}
    for slot, given in (*inputs.items(), *outputs.items()):
        group = list(given) if isinstance(given, list | tuple) else [given]
        if group and group[0] is not None and slot not in op.unread:
            slots[slot] = group if slot in many else group[0]
    op.check_input_slots([slot for slot in inputs if slot in slots])
    results = {slot: slots.pop(slot) for slot in outputs if slot in slots}
    known = {name: value for name, value in attrs.items() if has_attribute(op, name)}
    values = (slots.get(slot.name) for slot in op.inputs)
    bind(op, *values, out=results, **known)
    for group in results.values() if stop_gradient else ():
        for var in group if isinstance(group, list) else [group]:
            if not var.persistable:
                var.stop_gradient = True


def emit_in(block: "Block", op_type: str, prefix: str, /, **arguments: Any) -> Any:
    """`emit_named`, at the end of a block that need not be the current one."""
    with inserting_in(block):
        return emit_named(op_type, prefix, **arguments)


@contextmanager
def inserting_in(block: "Block", at_front: bool = False) -> Iterator[None]:
    """Have the program builder add to another block. Other interpreters have no blocks."""
    token = insertion_point.set((block, at_front))
    try:
        yield
    finally:
        insertion_point.reset(token)
