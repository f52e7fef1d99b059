"""Cuts a program down to a part of it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from refluid.ir.program import BlockDesc, OpDesc, ProgramDesc


def keeping(program: ProgramDesc, keep: Callable[[OpDesc], bool]) -> ProgramDesc:
    """A copy with only some operators, less the blocks and variables that only the others use."""
    result = ProgramDesc([])

    def copy_block(block: BlockDesc, parent_idx: int) -> int:
        variables = {name: replace(var) for name, var in block.vars.items()}
        copy = BlockDesc(len(result.blocks), parent_idx, variables)
        result.blocks.append(copy)
        copy.ops = [op.copy() for op in block.ops if keep(op)]
        for op in copy.ops:
            if op.sub_block is not None:
                op.attrs["sub_block"] = copy_block(program.blocks[op.sub_block], copy.idx)
        return copy.idx

    copy_block(program.blocks[0], -1)
    abandoned = names_used(program) - names_used(result)
    for block in result.blocks:
        block.vars = {name: var for name, var in block.vars.items() if name not in abandoned}
    return result


def names_used(program: ProgramDesc) -> set[str]:
    return {name for _, op in program.walk() for name in (*op.input_names, *op.output_names)}


def needed_for(
    program: ProgramDesc,
    targets: Iterable[str],
    given: Collection[str] = (),
    target_ops: Collection[OpDesc] = (),
) -> ProgramDesc:
    """A copy with only what computes the targets from the `given` variables.

    Updates of parameters stay only if they are among `target_ops`.
    """
    wanted = set(targets)
    dropped: set[OpDesc] = set()
    for op in reversed(program.blocks[0].ops):
        inner = [] if op.sub_block is None else [each for _, each in program.walk(op.sub_block)]
        written = {name for each in (op, *inner) for name in each.output_names}
        useful = not op.is_update and any(name not in given for name in wanted & written)
        if useful or op in target_ops:
            wanted.update(name for each in (op, *inner) for name in each.input_names)
        else:
            dropped.add(op)
    result = keeping(program, lambda op: op not in dropped)
    used = names_used(result).union(wanted)
    variables = program.blocks[0].vars.items()
    result.blocks[0].vars = {name: replace(var) for name, var in variables if name in used}
    return result
