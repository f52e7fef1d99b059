"""A program whose persistable variables are those of dygraph mode: building, running and saving."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from paddle._src.fluid.dygraph.jit.symbolic import Symbolic, refuse
from paddle._src.fluid.execution.executor import scope_guard
from paddle._src.fluid.framework import (
    Parameter,
    Program,
    VarBase,
    Variable,
    as_list,
    default_main_program,
    mode,
    program_guard,
    unique_name,
)
from paddle._src.fluid.framework.builder import program_builder
from paddle._src.fluid.framework.emit import inserting_in, insertion_point
from paddle._src.fluid.io.models import save_inference_model
from refluid.core.interpreter import interpreting
from refluid.core.primitive import Primitive
from refluid.core.values import Ragged
from refluid.formats.paths import StrPath
from refluid.ir import ProgramDesc
from refluid.ops import lookup
from refluid.ops.autodiff.tape import detach
from refluid.runtime import Scope
from refluid.runtime.executable import NO_TRANSACTION, prepare

# The default programs and the counts of names belong to the process.
_building = threading.RLock()


class LiveProgram(Program):
    """Each variable of dygraph mode that an operator uses becomes a persistable one."""

    _variable_class = Symbolic

    def __init__(self) -> None:
        super().__init__()
        self.random_seed = default_main_program().random_seed
        self.startup, self.is_live = Program(), mode.in_dygraph_mode()
        self.state: dict[str, VarBase] = {}
        self._captured: dict[int, Variable] = {}
        self._names = self._outer_names = unique_name.UniqueNameGenerator()

    @contextmanager
    def building(self) -> Iterator[None]:
        """Have this thread's layers add to it."""
        with _building, program_guard(self, self.startup), interpreting(self._interpret):
            self._outer_names = unique_name.generator
            with unique_name.guard(self._names):
                yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Go back to dygraph mode for a while."""
        with interpreting(mode.tracer.interpret), unique_name.guard(self._outer_names):
            yield

    def add_feed(self, name: str, shape: Sequence[int], dtype: Any, lod_level: int) -> Variable:
        declared = {"shape": shape, "dtype": dtype, "lod_level": lod_level}
        return Symbolic(self.global_block(), name=name, is_data=True, **declared)

    def _variable_for(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._variable_for(each) for each in value]
        if not isinstance(value, VarBase):
            if isinstance(value, Symbolic) and value.block.program is not self:
                refuse("a variable that an earlier call left behind: return it, and pass it in")
            return value
        if id(value) not in self._captured:
            block, name = self.global_block(), value._name or f"constant_{len(self.state)}"
            while block.has_var(name):
                name += "_"
            kind = Parameter if isinstance(value, Parameter) else Symbolic
            declared: Any = {"shape": value.shape, "dtype": value.dtype, "persistable": True}
            self._captured[id(value)] = kind(block, name=name, **declared)
            self.state[name] = value
        return self._captured[id(value)]

    def _interpret(
        self,
        op: Primitive,
        values: Sequence[Any],
        attrs: dict[str, Any],
        out: Mapping[str, Any] | None,
        name: str | None,
    ) -> Any:
        block = insertion_point.get()[0]
        targets = {slot: self._variable_for(given) for slot, given in (out or {}).items()}
        if block is None or (mode.tracer and block.program is mode.tracer.program):
            block = self.current_block()
        with inserting_in(block):
            plain = lookup("assign") if op is detach else op
            found = program_builder(plain, self._variable_for(values), attrs, targets, name)
        if op is detach or not mode.tape_switch.on:
            for slot, group in zip(op.outputs, found if op.outputs[1:] else [found]):
                for var in as_list(group) if targets.get(slot.name) is None else ():
                    var.stop_gradient = True
        return found

    vars(_interpret)["translates"] = True

    def stopped(self) -> frozenset[str]:
        return frozenset(var.name for var in self.list_vars() if var.stop_gradient)


def run(
    program: ProgramDesc,
    state: Mapping[str, VarBase],
    feeds: Mapping[str, VarBase],
    fetches: tuple[str, ...],
    stopped: frozenset[str] = frozenset(),
) -> list[VarBase]:
    """Run a program on the tape, as if it were one operator."""
    options = {"differentiable": True, "stopped": stopped}
    compiler = prepare(program, tuple(feeds), fetches, mode.tracer.device, **options).compiler
    sources = [*feeds.values(), *(state[name] for name in compiler.reads)]
    values = [Ragged(each.rows, each.lod) for each in sources]
    fed, read = values[: len(feeds)], values[len(feeds) :]
    plan = compiler.plan_for(fed, read)
    with torch.set_grad_enabled(bool(mode.tape_switch.on) and torch.is_grad_enabled()):
        results = plan.run(fed, [read[index] for index in plan.state], [], NO_TRANSACTION)
        mutable = {_memory(each.rows) for each in sources if each.mutable}
        wrapped = [VarBase.wrap(_own(rows, mutable), lod) for rows, lod in results]
    for name, value in zip(plan.written, wrapped[len(fetches) :]):
        mode.tracer.assign(state[name], value)
    return wrapped[: len(fetches)]


def _memory(rows: torch.Tensor) -> int:
    return rows.untyped_storage().data_ptr()


def _own(rows: Any, mutable: set[int]) -> Any:
    """A tensor of its own on the tape, which views no memory that may be overwritten."""
    if not isinstance(rows, torch.Tensor):
        return rows
    if _memory(rows) in mutable:
        return rows.clone()
    return rows.view_as(rows) if torch.is_grad_enabled() else rows.detach()


def save(
    dirname: StrPath,
    program: Program,
    state: Mapping[str, VarBase],
    feeds: Sequence[str],
    fetches: Sequence[str],
) -> None:
    """Write an inference model with the present values of the state."""
    scope = Scope()
    for name, value in state.items():
        scope.variable(name).assign(value.rows.detach(), value.lod)
    targets = [program.global_block().var(name) for name in fetches]
    with interpreting(program_builder), scope_guard(scope):
        needed = program._prune_with_input(list(feeds), targets).global_block()
        for var in needed.vars.values():
            if var.is_data and var.name not in feeds:
                raise ValueError(f"the outputs need {var.name!r}, which `feed` leaves out")
        save_inference_model(dirname, list(feeds), targets, None, program)  # type: ignore[arg-type]


def chosen(names: Sequence[str], positions: Sequence[int] | None) -> list[str]:
    return list(names) if positions is None else [names[position] for position in positions]
