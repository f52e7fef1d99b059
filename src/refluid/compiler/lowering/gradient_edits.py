"""Refuses the edits to gradient operators that could have no effect.

Gradients come from differentiating the forward operators. Toolkits edit a gradient operator to keep
it like its forward one, which is harmless. Any other edit asks for a gradient that is not computed.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from refluid.core.attributes import plain
from refluid.core.primitive import REGISTRY
from refluid.errors import Unsupported
from refluid.formats.hints import EDITED
from refluid.ir import OpDesc, ProgramDesc
from refluid.ir.gradient_ops import starts_gradient, variable_of


def operands(op: OpDesc) -> dict[str, Any]:
    """What a gradient operator shares with its forward one, under names for an error to show."""
    op_type = op.type.removesuffix("_grad")
    slots = op.inputs if op.is_gradient else op.inputs | op.outputs
    found: dict[str, Any] = {f"input {slot}": list(names) for slot, names in slots.items() if names}
    if definition := REGISTRY.get(op_type):
        for name, value in {**definition.defaults, **op.attrs}.items():
            if attribute := definition.attribute(name):
                found[f"attribute {attribute.parameter}"] = plain(value)
    return {"type": op_type, **found}


def refuse_gradient_edits(program: ProgramDesc) -> None:
    ops = [op for block in program.blocks for op in block.ops]
    if not (edited := [op for op in ops if op.is_gradient and EDITED in op.attrs]):
        return
    variables: dict[str, str] = {}
    writers: dict[str | None, list[OpDesc]] = defaultdict(list)
    for op in ops:
        if op.type == "backward" and starts_gradient(op):
            variables.update(zip(op.attrs["gradients"], op.attrs["variables"]))
        for name in () if op.is_gradient else op.output_names:
            writers[name].append(op)
    for op in edited:
        given = {
            slot.removesuffix("@GRAD"): {variables.get(name) or variable_of(name) for name in names}
            for slot, names in op.inputs.items()
            if slot.endswith("@GRAD")
        }
        candidates = (each for names in given.values() for name in names for each in writers[name])
        differences = (_differences(op, forward, given) for forward in candidates)
        if names := min(differences, key=len, default=op.attrs[EDITED]):
            raise Unsupported(
                f"the {'type' if 'type' in names else names[0]} of {op.type} was changed, which is "
                "not supported: gradients follow the forward operator, so make the change there"
            )


def _differences(op: OpDesc, forward: OpDesc, given: Mapping[str, set[str | None]]) -> list[str]:
    """Of what was edited, the parts that `forward` does not have alike."""
    ours, theirs = operands(op), operands(forward)
    for slot, names in given.items():
        # A gradient is in its place if it is that of the output which the operator reads.
        written = forward.outputs.get(slot, [])
        if names and names <= {*written} and op.inputs.get(slot, written) == written:
            theirs[f"input {slot}@GRAD"] = ours[f"input {slot}@GRAD"]
    return [name for name in op.attrs[EDITED] if ours.get(name) != theirs.get(name)]
