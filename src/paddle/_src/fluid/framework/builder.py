"""The program builder: the interpreter of `bind` that adds each operator to a block."""

from collections.abc import Mapping, Sequence
from typing import Any

from paddle._src.fluid.framework import unique_name
from paddle._src.fluid.framework.defaults import default_main_program
from paddle._src.fluid.framework.emit import insertion_point
from paddle._src.fluid.framework.operator import Operator, describe_op
from refluid.core.interpreter import set_default_interpreter
from refluid.core.primitive import Primitive


def program_builder(
    op: Primitive,
    values: Sequence[Any],
    attrs: dict[str, Any],
    out: Mapping[str, Any] | None,
    name: str | None,
) -> Any:
    """Without a name, the outputs are named like those of a layer that is just this operator."""
    block, at_front = insertion_point.get()
    block, out = block or default_main_program().current_block(), out or {}
    prefix = f"{unique_name.generate(op.name)}.tmp" if name is None else name
    inputs = {slot.name: value for slot, value in zip(op.inputs, values) if not slot.previous}
    inputs |= {slot: attrs.pop(slot, None) for slot in op.unread}
    desc = describe_op(block, op.name, inputs, out, attrs, prefix)
    block._place(0 if at_front else len(block.ir.ops), Operator(block, desc))
    results: list[Any] = []
    for slot in op.outputs:
        group = [block._var_recursive(each) for each in desc.outputs.get(slot.name, ())]
        results.append(out.get(slot.name) or (group if slot.many else next(iter(group), None)))
    return results[0] if len(results) == 1 else tuple(results)


vars(program_builder)["builds_only"] = True
set_default_interpreter(program_builder)
