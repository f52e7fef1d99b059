"""Folds the gradient operators of a training program into the one `backward` that runs.

A loss's gradient starts at an operator of the role Backward | Loss: a `backward` in refluid's
programs, and a `fill_constant` in the original's, whose `gradients` starts in the same way. The
`_grad` operators after it say which gradients there are. Their values come from differentiating
the forward operators.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from refluid.errors import Unsupported
from refluid.ir.program import BlockDesc, OpDesc, ProgramDesc, Role, grad_name
from refluid.ir.types import VarType

# The original's name for a gradient, or for one of the terms that it adds up to get one.
_GRADIENT = re.compile(r"(?:grad/)*(.+?)@GRAD(?:_\d+)?(@RENAME@.*)?")
# Ordinary operators that the original also uses as the gradients of others.
_ADJOINTS = {
    *("array_to_lod_tensor", "assign", "cast", "concat", "cumsum", "lod_tensor_to_array"),
    *("merge_lod_tensor", "minus", "print", "py_func", "read_from_array", "reverse", "scale"),
    *("select_input", "select_output", "split", "split_lod_tensor", "sum", "write_to_array"),
}


def variable_of(gradient: str) -> str | None:
    """The variable whose gradient has this name in the original's programs."""
    return match[1] if (match := _GRADIENT.fullmatch(gradient)) else None


def fold_gradient_ops(program: ProgramDesc) -> ProgramDesc:
    """A view of the program with one `backward` for each pass. The program does not change."""
    if not any(starts_gradient(op) for block in program.blocks for op in block.ops):
        return program
    return ProgramDesc([replace(each, ops=_folded(program, each)) for each in program.blocks])


def starts_gradient(op: OpDesc) -> bool:
    """Whether gradient operators follow it, and go on from what it writes."""
    if op.type == "backward":
        lists = op.attrs.get("variables"), op.attrs.get("gradients")
        return all(each and isinstance(each, list) for each in lists)
    if op.type != "fill_constant" or Role.Backward not in op.role:
        return False
    return len(op.output_names) == 1 and variable_of(op.output_names[0]) is not None


def _folded(program: ProgramDesc, block: BlockDesc) -> list[OpDesc]:
    ops, index = block.ops, len(block.ops)
    # From the last, so that each finds after it only its own gradient operators.
    while (index := index - 1) >= 0:
        if not starts_gradient(ops[index]):
            continue
        later = ops[index + 1 :]
        if ops[index].type == "backward":
            ops = ops[:index] + _fold_own(ops[index], later)
            continue
        # The original's `gradients` starts from each of its targets, in the shape of that target.
        end = index + 1
        while index and _is_seed(ops[index - 1]):
            index -= 1
        ops = ops[:index] + _fold_original(program, block, ops[index:end], later)
    return ops


def _is_seed(op: OpDesc) -> bool:
    return op.role == Role.Backward and (op.type == "shape" or starts_gradient(op))


def _fold_own(start: OpDesc, later: Sequence[OpDesc]) -> list[OpDesc]:
    variables = dict(zip(start.attrs["gradients"], start.attrs["variables"]))
    folded = {op for op in later if op.is_gradient and variables.keys() >= {*op.output_names}}
    _refuse_edits(later, folded)
    # Pruning may have taken some of them away.
    written = {name for op in (start, *folded) for name in op.output_names}
    pairs = {grad: name for grad, name in variables.items() if grad in written}
    backward = replace(
        start,
        inputs=start.inputs | {"Sources": list(pairs.values())},
        outputs={"Grads": list(pairs)},
        attrs=start.attrs | {"gradients": [], "variables": []},
    )
    return [backward, *(op for op in later if op not in folded)]


def _fold_original(
    program: ProgramDesc, block: BlockDesc, seeding: Sequence[OpDesc], later: Sequence[OpDesc]
) -> list[OpDesc]:
    starts = [op for op in seeding if op.type == "fill_constant"]
    folded = {op for op in later if is_original_gradient(op)}
    clips = _error_clips(later)
    _refuse_edits(later, folded | {*clips})

    pairs: dict[str, str] = {}
    reached: set[str | None] = set()
    for op in (*starts, *(op for op in later if op in folded)):
        # These stand for the gradients that nothing gives.
        if op.type.startswith("fill_zeros_like"):
            continue
        for grad in op.output_names:
            var = program.find_var(variable_of(grad) or "", block.idx)
            reached.add(variable_of(grad))
            whole = "@RENAME@" not in grad and program.find_var(grad, block.idx)
            if var and whole and var.spec.kind is VarType.LOD_TENSOR:
                pairs[grad] = var.name
        for _, inner in program.walk(op.sub_block) if op.sub_block is not None else ():
            reached.update(map(variable_of, (*inner.input_names, *inner.output_names)))

    # Simulated quantization has no gradient operators: its gradients go straight through.
    for op in block.ops:
        if op.type.startswith("fake_") and reached.intersection(op.inputs.get("X", ())):
            reached.update(op.outputs.get("Out", ()))

    reached |= _differentiated_twice(block, reached)

    seeds = [op.output_names[0] for op in starts]
    seeded = [index for index, op in enumerate(starts) if op.attrs.get("value") != 1]
    inputs = {
        "Targets": list(filter(None, map(variable_of, seeds))),
        "Seeds": [seeds[index] for index in seeded],
        "Sources": list(pairs.values()),
    }
    attrs = {
        "seeded": seeded,
        "stopped": sorted({var.name for var in program.all_vars()} - reached),
        "clipped": [variable_of(op.output_names[0]) for op in clips],
        "clip_min": [op.attrs.get("min") for op in clips],
        "clip_max": [op.attrs.get("max") for op in clips],
    }
    backward = OpDesc("backward", inputs, {"Grads": list(pairs)}, attrs, role=starts[-1].role)
    return [
        *(seeding if seeded else ()),
        backward,
        *(op for op in later if op not in folded and op not in clips),
    ]


def _differentiated_twice(block: BlockDesc, reached: set[str | None]) -> set[str | None]:
    """The variables that an earlier pass went through, for the gradients among those reached."""
    grads = {name for name in reached if name and variable_of(name)}
    for op in reversed(block.ops):
        if Role.Backward in op.role and grads.intersection(op.output_names):
            grads.update(filter(variable_of, op.input_names))
    return set(map(variable_of, grads))


def is_original_gradient(op: OpDesc) -> bool:
    """Whether the original's `append_backward` would add such an operator."""
    if Role.Backward not in op.role:
        return False
    if op.is_gradient:
        # With `target_gradients`, it may start from any variable.
        slots = {slot for slot in op.inputs if slot.endswith("@GRAD")} - {"step_scopes@GRAD"}
        return all("@" in name for slot in slots for name in op.inputs[slot])
    if op.type.startswith("fill_zeros_like"):
        return True
    written = [name for name in op.output_names if name != "@EMPTY@"]
    edits = op.type != "sum" and {*written} & {*op.input_names}
    passes_on = any("@" in name for name in op.input_names) and all(map(variable_of, written))
    return op.type in _ADJOINTS and passes_on and not edits


def _error_clips(later: Sequence[OpDesc]) -> list[OpDesc]:
    """The operators for `error_clip`, which clip a gradient in place and have no role."""
    return [
        op
        for op in later
        if op.type == "clip" and not op.role and op.inputs.get("X") == op.output_names
        if variable_of("".join(op.output_names))
    ]


def _refuse_edits(later: Sequence[OpDesc], folded: set[OpDesc]) -> None:
    """No other operator may give a gradient that a folded one goes on from."""
    writers: dict[str, OpDesc] = {}
    for op in later:
        if op not in folded:
            writers.update((name, op) for name in op.output_names if grad_name("") in name)
        elif name := next((name for name in op.input_names if name in writers), None):
            raise Unsupported(
                f"{writers[name].type} writes {name!r} between two gradient operators, which is "
                "not supported: only a finished gradient, such as a parameter's, can be changed"
            )
