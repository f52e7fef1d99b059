"""Runs a program against a scope, through a plan that is compiled once."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import torch

from refluid.compiler import CPU, Compiler, Held, Options, Plan
from refluid.errors import EnforceNotMet
from refluid.ir import NO_LOD, ProgramDesc, VarType
from refluid.kernels import default_modes
from refluid.ops import TensorArray
from refluid.runtime import settings
from refluid.runtime.feeds import fed_value
from refluid.runtime.locking import training_step
from refluid.runtime.lod_tensor import LoDTensor
from refluid.runtime.memory import MemoryKeeper
from refluid.runtime.scope import Scope
from refluid.runtime.transaction import Transaction, owned

PLANS_A_PROGRAM = 512
_NO_CELL = LoDTensor()


class _Constant:
    """What a prelude made of some state, such as a packed weight. Plans share it."""

    def __init__(self, held: Held) -> None:
        self.held = held


_constants: WeakValueDictionary[tuple[Any, ...], _Constant] = WeakValueDictionary()


class Runner:
    """A program's plans, with the constants that they last worked out. Threads may share one."""

    def __init__(
        self, program: ProgramDesc, feeds: Sequence[str], fetches: Sequence[str], options: Options
    ) -> None:
        self._memory = MemoryKeeper()
        self._compiler = Compiler(program, feeds, fetches, options)
        self.reads, self.writes = self._compiler.reads, self._compiler.writes
        self._device = options.device
        self._feed_vars = [program.blocks[0].vars[name] for name in feeds]
        self._fetch_count = len(fetches)
        self._last: tuple[Plan | None, list[Any]] = (None, [])
        self._constants: dict[Plan, tuple[list[int], list[Held], list[_Constant]]] = {}

    @default_modes
    def run(self, scope: Scope, feeds: Sequence[Any]) -> list[Held]:
        """The fetched values, which may view feeds or state: copy what is to be kept.

        A run that fails leaves the scope as it was.
        """
        fed = [fed_value(var, given, self._device) for var, given in zip(self._feed_vars, feeds)]
        return self.run_on(scope, fed)

    @default_modes
    def run_on(self, scope: Scope, fed: Sequence[Held]) -> list[Held]:
        """`run`, on feeds that are already run-time values."""
        if not self.writes:
            return self._run(scope, fed)
        with training_step:
            return self._run(scope, fed)

    def _run(self, scope: Scope, fed: Sequence[Held]) -> list[Held]:
        cells = [scope.find_cell(name) or _NO_CELL for name in self.reads]
        types = [cell.type for cell in cells]
        plan, last_types = self._last
        if not (plan and types == last_types and plan.takes_feeds(fed)):
            plan = self._compiler.plan_for(fed, [cell.held for cell in cells])
            self._last = (plan, types)
        constants = self._current_constants(plan, cells)
        state = self._values(plan, plan.state, cells)
        transaction = None
        if plan.uses_transaction:
            given = {self.reads[index]: held for index, held in zip(plan.state, state)}
            transaction = Transaction(scope, given, plan.updated)
        try:
            results = plan.run(fed, state, constants, [(transaction, NO_LOD)])
        except BaseException:
            if transaction:
                transaction.roll_back()
            raise
        finally:
            for name in plan.updated:
                scope.cell(name).touch()
        if fed and isinstance(first := fed[0][0], torch.Tensor):
            self._memory.after_batch(first.numel())
        if plan.written:
            kept = {
                name: (value if name in plan.fresh else owned(value), lod)
                for name, (value, lod) in zip(plan.written, results[self._fetch_count :])
            }
            for name, held in kept.items():
                scope.cell(name).hold(*held)
        return results[: self._fetch_count]

    def _current_constants(self, plan: Plan, cells: Sequence[LoDTensor]) -> list[Held]:
        stamps = [cells[index].stamp for index in plan.prelude_state]
        made_at, constants, _ = self._constants.get(plan, (None, [], []))
        if stamps != made_at:
            self._constants.pop(plan, None)
            made = plan.prepare(self._values(plan, plan.prelude_state, cells))
            stamp_of = dict(zip(plan.prelude_state, stamps))
            shared = [
                _constants.setdefault((formula, *map(stamp_of.get, sources)), _Constant(held))
                if sources
                else _Constant(held)
                for (formula, sources), held in zip(plan.constants, made)
            ]
            constants = [each.held for each in shared]
            self._constants[plan] = (stamps, constants, shared)
        return constants

    def _values(self, plan: Plan, indices: Sequence[int], cells: Sequence[LoDTensor]) -> list[Held]:
        values, device = [cells[index].held for index in indices], self._device
        on_cpu = device == CPU  # Asking a tensor for its device costs more than `is_cpu`.
        for position, (value, _) in enumerate(values):
            if on_cpu and type(value) is torch.Tensor and value.is_cpu:
                continue
            if value is None:
                values[position] = _missing(plan, self.reads[indices[position]])
            elif not (isinstance(value, torch.Tensor) and value.device == device):
                values[position] = cells[indices[position]].held_on(device)
        return values


def _missing(plan: Plan, name: str) -> Held:
    if plan.graph.state[name].spec.kind is VarType.LOD_TENSOR_ARRAY:
        return TensorArray(), NO_LOD
    if name in plan.required_state:
        raise EnforceNotMet(
            f"the persistable variable {name!r} has no value in this scope: "
            "run the startup program, or load it, first"
        )
    return None, NO_LOD


def _runners(program: ProgramDesc) -> OrderedDict[tuple[Any, ...], tuple[Options, Runner]]:
    return OrderedDict()


def runner_for(
    program: ProgramDesc,
    feeds: tuple[str, ...],
    fetches: tuple[str, ...],
    device: torch.device = CPU,
) -> Runner:
    """The cached runner. Editing the program or changing the settings makes a new one."""
    runners, key, options = program.cached(_runners), (feeds, fetches, device), settings.options
    made_with, runner = runners.pop(key, (None, None))
    if not runner or made_with is not options:
        runner = Runner(program, feeds, fetches, replace(options, device=device))
    # Putting it back last makes the first the least recently used.
    runners[key] = (options, runner)
    if len(runners) > PLANS_A_PROGRAM:
        runners.popitem(last=False)
    return runner


def run_program(
    program: ProgramDesc,
    scope: Scope,
    feed: Mapping[str, Any],
    fetches: Sequence[str],
    device: torch.device = CPU,
) -> list[Held]:
    return runner_for(program, tuple(feed), tuple(fetches), device).run(scope, list(feed.values()))
