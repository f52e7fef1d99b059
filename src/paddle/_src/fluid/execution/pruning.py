"""The parts of programs that runs with `use_prune` need, each cut once."""

from collections.abc import Sequence

from paddle._src.fluid.execution.feeds import Feed
from paddle._src.fluid.framework import Operator
from refluid.ir import OpDesc, ProgramDesc
from refluid.ir.pruning import prune


def pruned(
    program: ProgramDesc, feeds: list[Feed], targets: Sequence[str | Operator]
) -> tuple[ProgramDesc, list[Feed]]:
    """What the targets need of a program and of its feeds. With no operator listed, all train."""
    names = tuple(each for each in targets if isinstance(each, str))
    ops = frozenset(each.ir for each in targets if isinstance(each, Operator))
    part = program.cached(_needed, names, frozenset(feeds[0]), ops)
    used = part.blocks[0].vars
    return part, [{name: feed[name] for name in feed if name in used} for feed in feeds]


def _needed(
    program: ProgramDesc, names: Sequence[str], feeds: frozenset[str], ops: frozenset[OpDesc]
) -> ProgramDesc:
    updates = ops or {op for op in program.blocks[0].ops if op.is_update}
    return prune(program, names, feeds, updates)
