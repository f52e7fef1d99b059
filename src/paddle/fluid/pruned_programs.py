"""The parts of programs that runs with `use_prune` need, each cut once."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from paddle.fluid.framework import Operator
from paddle.fluid.program_feeds import Feed
from refluid.ir import ProgramDesc
from refluid.ir.pruning import needed_for

_parts: WeakKeyDictionary[ProgramDesc, tuple[int, dict[Any, ProgramDesc]]] = WeakKeyDictionary()


def pruned(
    program: ProgramDesc, feeds: list[Feed], targets: Sequence[str | Operator]
) -> tuple[ProgramDesc, list[Feed]]:
    """What the targets need of a program and of its feeds. With no operator listed, all train."""
    revision, parts = _parts.get(program, (None, {}))
    if revision != program.revision:
        _, parts = _parts[program] = program.revision, {}
    names = tuple(each for each in targets if isinstance(each, str))
    ops = frozenset(each.ir for each in targets if isinstance(each, Operator))
    key = names, frozenset(feeds[0]), ops
    if key not in parts:
        updates = ops or {op for op in program.blocks[0].ops if op.is_update}
        parts[key] = needed_for(program, names, feeds[0], updates)
    used = parts[key].blocks[0].vars
    return parts[key], [{name: feed[name] for name in feed if name in used} for feed in feeds]
