"""Runs a program against a scope, through a plan that is compiled once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch

from refluid.compiler import CPU, Held, Options, Plan
from refluid.errors import EnforceNotMet
from refluid.ir import NO_LOD, ProgramDesc, VarType
from refluid.kernels import default_modes
from refluid.ops import Ragged, TensorArray
from refluid.runtime import settings
from refluid.runtime.feeds import fed_value
from refluid.runtime.lod_tensor import LoDTensor
from refluid.runtime.memory import MemoryKeeper
from refluid.runtime.scope import Scope

PLANS_A_PROGRAM = 16
_NO_CELL = LoDTensor()


class Runner:
    """A plan with the constants that it last worked out. Threads may share one."""

    def __init__(
        self, program: ProgramDesc, feeds: Sequence[str], fetches: Sequence[str], options: Options
    ) -> None:
        self._memory = MemoryKeeper()
        self.plan = Plan(program, feeds, fetches, options)
        self._device = options.device
        self._feed_vars = [program.blocks[0].vars[name] for name in feeds]
        self._fetch_count = len(fetches)
        self._constants: tuple[list[int] | None, list[Held]] = (None, [])

    @default_modes
    def run(self, scope: Scope, feeds: Sequence[Any]) -> list[Held]:
        """The fetched values, which may view feeds or state: copy what is to be kept.

        Variables are rebound only once the whole plan has run.
        """
        fed = [fed_value(var, given, self._device) for var, given in zip(self._feed_vars, feeds)]
        return self.run_on(scope, fed)

    @default_modes
    def run_on(self, scope: Scope, fed: Sequence[Held]) -> list[Held]:
        """`run`, on feeds that are already run-time values."""
        plan = self.plan
        constants = self._current_constants(scope)
        state = self._values(plan.state, [scope.find_cell(n) or _NO_CELL for n in plan.state])
        try:
            results = plan.run(fed, state, constants)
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

    def _current_constants(self, scope: Scope) -> list[Held]:
        cells = [scope.find_cell(name) or _NO_CELL for name in self.plan.prelude_state]
        stamps = [cell.stamp for cell in cells]
        made_at, constants = self._constants
        if stamps != made_at:
            constants = self.plan.prepare(self._values(self.plan.prelude_state, cells))
            self._constants = (stamps, constants)
        return constants

    def _values(self, names: Sequence[str], cells: Sequence[LoDTensor]) -> list[Held]:
        values, device = [cell.held for cell in cells], self._device
        on_cpu = device == CPU  # Asking a tensor for its device costs more than `is_cpu`.
        for position, (value, _) in enumerate(values):
            if on_cpu and type(value) is torch.Tensor and value.is_cpu:
                continue
            if value is None:
                values[position] = self._missing(names[position])
            elif not (isinstance(value, torch.Tensor) and value.device == device):
                values[position] = cells[position].held_on(device)
        return values

    def _missing(self, name: str) -> Held:
        if self.plan.graph.state[name].spec.kind is VarType.LOD_TENSOR_ARRAY:
            return TensorArray(), NO_LOD
        if name in self.plan.required_state:
            raise EnforceNotMet(
                f"the persistable variable {name!r} has no value in this scope: "
                "run the startup program, or load it, first"
            )
        return None, NO_LOD


def owned(value: Any) -> Any:
    """A value for a cell, which optimizers may then overwrite."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone(memory_format=torch.contiguous_format)
    if isinstance(value, TensorArray):
        return TensorArray(item and Ragged(owned(item.rows), item.lod) for item in value)
    return value


class _Cache:
    def __init__(self, revision: int, options: Options) -> None:
        self.revision = revision
        self.options = options
        self.runners: dict[tuple[Any, ...], Runner] = {}


_caches: WeakKeyDictionary[ProgramDesc, _Cache] = WeakKeyDictionary()


def runner_for(
    program: ProgramDesc,
    feeds: tuple[str, ...],
    fetches: tuple[str, ...],
    device: torch.device = CPU,
) -> Runner:
    """The cached runner. Editing the program or changing the settings drops all of its runners."""
    cache = _caches.get(program)
    if not cache or cache.revision != program.revision or cache.options is not settings.options:
        cache = _caches[program] = _Cache(program.revision, settings.options)
    key = (feeds, fetches, device)
    runner = cache.runners.pop(key, None)
    runner = runner or Runner(program, feeds, fetches, replace(cache.options, device=device))
    # Putting it back last makes the first the least recently used.
    cache.runners[key] = runner
    for stale in list(cache.runners)[:-PLANS_A_PROGRAM]:
        cache.runners.pop(stale, None)
    return runner


def run_program(
    program: ProgramDesc,
    scope: Scope,
    feed: Mapping[str, Any],
    fetches: Sequence[str],
    device: torch.device = CPU,
) -> list[Held]:
    return runner_for(program, tuple(feed), tuple(fetches), device).run(scope, list(feed.values()))
