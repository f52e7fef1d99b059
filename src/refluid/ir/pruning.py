"""Cuts a program down to a part of it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from refluid.ir.gradient_ops import starts_gradient, variable_of
from refluid.ir.program import BlockDesc, OpDesc, ProgramDesc, VarDesc
from refluid.ir.renaming import rename_in

# These bring values in from outside, so a feed always takes their place.
_SOURCES = ("feed", "read")
# These may leave all or part of their outputs as they were.
_UPDATES = ("conditional_block", "while", "write_to_array")
# Those that the layers of 2018 ran in place.
_ACTIVATIONS = ("ceil", "exp", "floor", "reciprocal", "relu", "sigmoid", "sqrt", "tanh")


def filter_ops(program: ProgramDesc, keep: Callable[[OpDesc], bool]) -> ProgramDesc:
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


def prune(
    program: ProgramDesc,
    targets: Iterable[str],
    given: Collection[str] = (),
    target_ops: Collection[OpDesc] = (),
    data: Collection[str] = (),
) -> ProgramDesc:
    """A copy with only what computes the targets from the `given` variables.

    A given variable replaces the operator that creates it, but none that updates it later. `data`
    names those that were declared as inputs. Updates of parameters stay only among `target_ops`.
    """
    block = program.blocks[0]
    replaced = _creators(program, given, data)
    wanted = set(targets)
    dropped: set[OpDesc] = set()
    for op in reversed(block.ops):
        read, written = reads_and_writes(with_body(program, op))
        if starts_gradient(op):
            # It computes for all of its gradient operators, from the loss.
            read.update(filter(None, map(variable_of, written if op.type != "backward" else ())))
            written.update(op.attrs.get("gradients", ()))
        results = (written - replaced.get(op, set())) & wanted
        if op.is_update:
            results = {name for name in results if not _is_persistable(block, name)}
        if results or op in target_ops:
            wanted |= read
        else:
            dropped.add(op)
    result = filter_ops(program, lambda op: op not in dropped)
    used = names_used(result).union(wanted)
    result.blocks[0].vars = {name: replace(var) for name, var in block.vars.items() if name in used}
    for op, copy in zip((op for op in block.ops if op not in dropped), result.blocks[0].ops):
        # An operator that stays for another output must not overwrite what is given.
        # `backward` looks for its own outputs among the feeds.
        exempt = op.type in (*_SOURCES, "backward") or op.is_gradient
        for name in () if exempt else replaced.get(op, ()):
            unused = f"{name}@REPLACED"
            result.blocks[0].vars[unused] = VarDesc(unused, block.vars[name].spec)
            rename_in(copy.outputs, name, unused)
    return result


def _creators(
    program: ProgramDesc, given: Collection[str], data: Collection[str]
) -> dict[OpDesc, set[str]]:
    """The operators that make the first value of given variables, with those variables' names."""
    block = program.blocks[0]
    fed = {name for name in given if name in block.vars}
    unwritten = {name for name in fed if not (block.vars[name].need_check_feed or name in data)}
    unread: set[str] = set()
    creators = {}
    for op in block.ops:
        read, written = reads_and_writes(with_body(program, op))
        if op.type in _SOURCES:
            creators[op] = written & fed
            unwritten -= written
            continue
        created = set() if op.type in _UPDATES else (written & unwritten) - read
        if _finishes_layer(op):
            created |= written & unread
        unwritten -= read | written
        unread = (unread - read - written) | created
        if created:
            creators[op] = created
    return creators


def _finishes_layer(op: OpDesc) -> bool:
    """Whether it is a batch norm or an activation that a layer ran in place on its own result."""
    if op.type in ("batch_norm", "inplace_abn"):
        return op.inputs.get("X") == op.outputs.get("Y")
    return op.type in _ACTIVATIONS and op.input_names == op.output_names


def with_body(program: ProgramDesc, op: OpDesc) -> list[OpDesc]:
    """An operator, and those in its sub-blocks."""
    return [op] if op.sub_block is None else [op, *(each for _, each in program.walk(op.sub_block))]


def reads_and_writes(ops: Collection[OpDesc]) -> tuple[set[str], set[str]]:
    return (
        {name for each in ops for name in each.input_names},
        {name for each in ops for name in each.output_names},
    )


def _is_persistable(block: BlockDesc, name: str) -> bool:
    return name not in block.vars or block.vars[name].persistable
