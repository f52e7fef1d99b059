"""Partitions a training program into what each place runs and what runs once for all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from refluid.compiler.lowering.gradient_edits import refuse_gradient_edits
from refluid.errors import Unsupported
from refluid.ir import OpDesc, ProgramDesc, Role
from refluid.ir.gradient_ops import fold_gradient_ops
from refluid.ir.pruning import reads_and_writes, with_body
from refluid.runtime.distributed.state import state_names


@dataclass(frozen=True)
class Partition:
    program: ProgramDesc
    # The variables, other than state, that it reads before it writes them.
    needs: frozenset[str]
    writes: frozenset[str]


@dataclass(frozen=True)
class PartitionedProgram:
    """Each place runs `gradients`, `update` runs once on their sum, and each place runs `rest`."""

    gradients: Partition
    update: Partition
    rest: Partition
    losses: tuple[str, ...]
    # The gradients of parameters.
    summed: frozenset[str]
    # All persistable variables, and those that workers must agree on after each step.
    state: frozenset[str]
    trained: frozenset[str]


def partition_program(program: ProgramDesc) -> PartitionedProgram:
    """An operator is in the first partition unless it is, or follows, a use of the gradients."""
    refuse_gradient_edits(program)
    program = fold_gradient_ops(program)
    early: list[OpDesc] = []
    late: list[OpDesc] = []
    losses: list[str] = []
    summed: set[str] = set()
    late_reads: set[str] = set()
    late_writes: set[str] = set()
    update_count = 0
    for op in program.blocks[0].ops:
        inner = with_body(program, op)
        reads, writes = reads_and_writes(inner)
        updates = bool(summed) and any(each.is_update for each in inner)
        follows = reads & summed or reads & late_writes or writes & late_reads
        if updates or follows or writes & late_writes:
            late.append(op)
            late_reads |= reads
            late_writes |= writes
            update_count = len(late) if updates else update_count
        else:
            early.append(op)
        if any(map(_trains, inner)):
            if op.sub_block is not None or op in late:
                raise Unsupported(
                    "several places cannot train a program that takes gradients inside a branch "
                    "or after an update: give it one place"
                )
            losses += op.inputs["Targets"]
            pairs = zip(op.inputs["Sources"], op.outputs["Grads"])
            summed.update(grad for name, grad in pairs if _is_state(program, name))
    gradients = _partition(program, early, frozenset())
    update = _partition(program, late[:update_count], gradients.writes)
    rest = _partition(program, late[update_count:], gradients.writes | update.writes)
    state = state_names(program)
    _, scheduled = reads_and_writes([op for op in early if Role.LRSched in op.role])
    trained = state & (late_writes | scheduled)
    return PartitionedProgram(
        gradients, update, rest, tuple(losses), frozenset(summed), state, trained
    )


def _is_state(program: ProgramDesc, name: str) -> bool:
    var = program.find_var(name)
    return var is not None and var.persistable


def with_operators(program: ProgramDesc, ops: Sequence[OpDesc]) -> ProgramDesc:
    """A view of the program whose outermost block has only these operators."""
    return ProgramDesc([replace(program.blocks[0], ops=list(ops)), *program.blocks[1:]])


def _partition(program: ProgramDesc, ops: Sequence[OpDesc], earlier: frozenset[str]) -> Partition:
    needs: set[str] = set()
    writes: set[str] = set()
    for op in ops:
        for each in with_body(program, op):
            needs.update(name for name in each.input_names if name not in writes)
            writes.update(each.output_names)
    # A branch or an array write may leave part of an earlier value in place.
    needs |= writes & earlier
    declared = program.blocks[0].vars
    needs = {name for name in needs if name in declared and not declared[name].persistable}
    return Partition(with_operators(program, ops), frozenset(needs), frozenset(writes))


def _trains(op: OpDesc) -> bool:
    return op.type == "backward" and Role.Loss in op.role
