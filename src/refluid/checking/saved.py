"""Checks the operators of a saved program."""

from collections import defaultdict

from refluid.checking.findings import Finding
from refluid.errors import EnforceNotMet, Unsupported
from refluid.ir import OpDesc, ProgramDesc
from refluid.ir.gradient_ops import fold_gradient_ops
from refluid.ops import lookup
from refluid.ops.compatibility import incompatibilities

# These mark where values enter and leave, and have no definitions.
_IO_OPS = ("feed", "fetch", "read")


def operator_error(op_type: str) -> str | None:
    """Why an operator of this type cannot run, if it cannot."""
    try:
        if op_type not in _IO_OPS:
            lookup(op_type)
    except Unsupported as error:
        return str(error)
    return None


def check_program(program: ProgramDesc, shown: str) -> list[Finding]:
    """A finding for each fault, however many operators have it."""
    places = defaultdict(list)
    try:
        running = {op for _, op in fold_gradient_ops(program).walk()}
    except Unsupported as error:
        return [Finding(shown, None, "operator", "backward", f"{error}.")]
    for block in program.blocks:
        for index, op in enumerate(block.ops):
            if op not in running:
                continue
            misread = next((f"{each}." for each in incompatibilities(program, op)), None)
            if diagnostic := misread or operator_error(op.type) or _usage_error(op):
                places[op.type, diagnostic].append(f"block {block.idx}, operator {index}")
    findings = []
    for (op_type, diagnostic), (first, *others) in places.items():
        more = f" and {len(others)} more" if others else ""
        findings.append(Finding(shown, None, "operator", op_type, f"{first}{more}: {diagnostic}"))
    return findings


def _usage_error(op: OpDesc) -> str | None:
    if op.type in _IO_OPS:
        return None
    definition = lookup(op.type)
    try:
        definition.check_input_slots([slot for slot, names in op.inputs.items() if names])
        definition.decode_attrs(op.attrs)
    except (EnforceNotMet, TypeError, ValueError) as error:
        return f"{op.type}: {error}."
    return None
