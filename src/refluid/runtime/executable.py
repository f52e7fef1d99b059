"""Runs a program against a scope, through a plan that is compiled once."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import torch

from refluid.compiler import CPU, Compiler, Options, Plan
from refluid.core.modes import default_modes
from refluid.core.values import Ragged, TensorArray
from refluid.errors import EnforceNotMet
from refluid.ir import ProgramDesc, VarType
from refluid.runtime import settings
from refluid.runtime.feeds import fed_value
from refluid.runtime.locking import training_step
from refluid.runtime.lod_tensor import LoDTensor
from refluid.runtime.memory import MemoryKeeper
from refluid.runtime.scope import Scope
from refluid.runtime.transaction import Transaction, owned

PLANS_A_PROGRAM = 512
_NO_VARIABLE = LoDTensor()
NO_TRANSACTION = [_NO_VARIABLE.value]


class _Constant:
    """What a prelude made of some state, such as a packed weight. Plans share it."""

    def __init__(self, value: Ragged) -> None:
        self.value = value


_constants: WeakValueDictionary[tuple[Any, ...], _Constant] = WeakValueDictionary()


class Executable:
    """A program's plans, with the constants that they last worked out. Threads may share one."""

    def __init__(
        self, program: ProgramDesc, feeds: Sequence[str], fetches: Sequence[str], options: Options
    ) -> None:
        self._memory = MemoryKeeper()
        self.compiler = Compiler(program, feeds, fetches, options)
        self.reads, self.writes = self.compiler.reads, self.compiler.writes
        self._device = options.device
        self._on_cpu = options.device == CPU
        self._options = options
        self._runners: dict[Plan, Callable[..., list[Ragged]]] = {}
        self._feed_vars = [program.blocks[0].vars[name] for name in feeds]
        self._fetch_count = len(fetches)
        self._last: tuple[Plan | None, list[Any]] = (None, [])
        self._constants: dict[Plan, tuple[list[int], list[Ragged], list[_Constant]]] = {}

    @default_modes
    def run(self, scope: Scope, feeds: Iterable[Any]) -> list[Ragged]:
        """The fetched values, which may view feeds or state: copy what is to be kept.

        A run that fails leaves the scope as it was.
        """
        fed = [fed_value(var, given, self._device) for var, given in zip(self._feed_vars, feeds)]
        return self.run_on(scope, fed) if self.writes else self._run(scope, fed)

    @default_modes
    def run_on(self, scope: Scope, fed: Sequence[Ragged]) -> list[Ragged]:
        """`run`, on feeds that are already run-time values."""
        if not self.writes:
            return self._run(scope, fed)
        with training_step:
            return self._run(scope, fed)

    def _run(self, scope: Scope, fed: Sequence[Ragged]) -> list[Ragged]:
        variables = scope.find_variables(self.reads, _NO_VARIABLE)
        types = [variable.type for variable in variables]
        plan, last_types = self._last
        if not (plan and types == last_types and plan.takes_feeds(fed)):
            plan = self.compiler.plan_for(fed, [variable.value for variable in variables])
            self._last = (plan, types)
        constants = self._current_constants(plan, variables)
        state = self._values(plan, plan.state, variables)
        transaction = None
        if plan.uses_transaction:
            given = {self.reads[index]: value for index, value in zip(plan.state, state)}
            transaction = Transaction(scope, given, plan.updated)
        try:
            results = (plan.run if self._on_cpu else self._runner(plan))(
                fed, state, constants, [Ragged(transaction)] if transaction else NO_TRANSACTION
            )
        except BaseException:
            if transaction:
                transaction.restore()
            raise
        finally:
            for name in plan.updated:
                scope.variable(name).bump_version()
        if fed and isinstance(first := fed[0][0], torch.Tensor):
            self._memory.after_batch(first.numel())
        if plan.written:
            kept = {
                name: (owned(value) if self._on_cpu and name not in plan.fresh else value, lod)
                for name, (value, lod) in zip(plan.written, results[self._fetch_count :])
            }
            for name, value in kept.items():
                scope.variable(name).assign(*value)
        return results[: self._fetch_count]

    def _runner(self, plan: Plan) -> Callable[..., list[Ragged]]:
        if plan not in self._runners:
            from refluid.runtime.device.runner import DeviceRunner

            self._runners.setdefault(plan, DeviceRunner(plan, self.reads, self._options))
        return self._runners[plan]

    def _current_constants(self, plan: Plan, variables: Sequence[LoDTensor]) -> list[Ragged]:
        versions = [variables[index].version for index in plan.prelude_state]
        made_at, constants, _ = self._constants.get(plan, (None, [], []))
        if versions != made_at:
            self._constants.pop(plan, None)
            made = plan.prelude(self._values(plan, plan.prelude_state, variables))
            version_of = dict(zip(plan.prelude_state, versions))
            shared = [
                _constants.setdefault((formula, *map(version_of.get, sources)), _Constant(value))
                if sources
                else _Constant(value)
                for (formula, sources), value in zip(plan.constants, made)
            ]
            constants = [each.value for each in shared]
            self._constants[plan] = (versions, constants, shared)
        return constants

    def _values(
        self, plan: Plan, indices: Sequence[int], variables: Sequence[LoDTensor]
    ) -> list[Ragged]:
        values, device = [variables[index].value for index in indices], self._device
        on_cpu = self._on_cpu  # Asking a tensor for its device costs more than `is_cpu`.
        for position, (value, _) in enumerate(values):
            if on_cpu and type(value) is torch.Tensor and value.is_cpu:
                continue
            if value is None:
                values[position] = _missing(plan, self.reads[indices[position]])
            elif not (isinstance(value, torch.Tensor) and value.device == device):
                values[position] = variables[indices[position]].value_on(device)
        return values


def _missing(plan: Plan, name: str) -> Ragged:
    if plan.graph.state[name].spec.kind is VarType.LOD_TENSOR_ARRAY:
        return Ragged(TensorArray())
    if name in plan.required_state:
        raise EnforceNotMet(
            f"the persistable variable {name!r} has no value in this scope: "
            "run the startup program, or load it, first"
        )
    return _NO_VARIABLE.value


def _executables(program: ProgramDesc) -> OrderedDict[tuple[Any, ...], tuple[Options, Executable]]:
    return OrderedDict()


def prepare(
    program: ProgramDesc,
    feeds: tuple[str, ...],
    fetches: tuple[str, ...],
    device: torch.device = CPU,
    **options: Hashable,
) -> Executable:
    """The one way to run a program. `options` override the process's `settings`.

    The result is cached with the program, until that is edited or the settings change.
    """
    cache, current = program.cached(_executables), settings.options
    key = (feeds, fetches, device, *options.items())
    made_with, executable = cache.pop(key, (None, None))
    if not executable or made_with is not current:
        chosen: dict[str, Any] = {"device": device, **options}
        executable = Executable(program, feeds, fetches, replace(current, **chosen))
    # Putting it back last makes the first the least recently used.
    cache[key] = (current, executable)
    if len(cache) > PLANS_A_PROGRAM:
        cache.popitem(last=False)
    return executable
