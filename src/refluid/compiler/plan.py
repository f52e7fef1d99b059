"""Compiles a program, for given feeds and fetches, to a plan that any thread can run."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from refluid import kernels
from refluid.compiler.codegen import Hook, Routine, generate
from refluid.compiler.failures import explained, refuse_unset_reads
from refluid.compiler.graph import Graph, values_in
from refluid.compiler.lowering import lower
from refluid.compiler.passes import PASS_NAMES, REWRITES
from refluid.compiler.passes.constants import hoist_constants
from refluid.compiler.passes.dead_code import remove_dead_code
from refluid.compiler.passes.snapshots import protect_snapshots
from refluid.compiler.passes.sparse import densify_where_needed
from refluid.compiler.passes.tape import record_tape
from refluid.errors import near_match
from refluid.ir import LoD, ProgramDesc

CPU = torch.device("cpu")
# A run-time value with its LoD.
Held = tuple[Any, LoD]


@dataclass(frozen=True)
class Options:
    device: torch.device = CPU
    disabled_passes: frozenset[str] = frozenset()
    # Whether the caller differentiates the fetches, with state and feeds that require grad.
    differentiable: bool = False
    # The variables that the caller's gradients do not pass.
    stopped: frozenset[str] = frozenset()
    hooks: tuple[Hook, ...] = ()

    def __post_init__(self) -> None:
        for name in self.disabled_passes - PASS_NAMES:
            raise ValueError(f"there is no pass {name!r}.{near_match(name, PASS_NAMES)}")


def optimised_graph(
    program: ProgramDesc, feeds: Sequence[str], fetches: Sequence[str], options: Options
) -> Graph:
    graph = lower(program, feeds, fetches)
    remove_dead_code(graph)
    refuse_unset_reads(graph, program)
    record_tape(graph, options.differentiable, options.stopped)
    # What is computed once from the state would have no gradient.
    skipped = options.disabled_passes | (_FROZEN_STATE if options.differentiable else set())
    if options.hooks:  # They time or check each operator.
        skipped |= {"make_pipelines"}
    for rewrite in REWRITES:
        if rewrite.__name__ not in skipped:
            rewrite(graph)
            remove_dead_code(graph)
    densify_where_needed(graph)
    protect_snapshots(graph)
    if hoist_constants.__name__ not in skipped:
        hoist_constants(graph)
    return graph


_INITIALIZERS = ("fill_constant", "gaussian_random", "truncated_gaussian_random", "uniform_random")
_FROZEN_STATE = {"pack_weights", "share_loop_weights", "make_pipelines", "hoist_constants"}


class Plan:
    """A compiled program. It holds no state of its own.

    `prepare` takes the variables `prelude_state` and gives the constants that `run` needs.
    `run` takes feeds, the variables `state` and those constants. It overwrites the variables
    `updated`, and returns the fetches followed by the new values of the variables `written`.
    """

    def __init__(
        self, program: ProgramDesc, feeds: Sequence[str], fetches: Sequence[str], options: Options
    ) -> None:
        self.graph = graph = optimised_graph(program, feeds, fetches, options)
        used = graph.use_counts()
        early = {value for node in graph.prelude for value in node.reads()}
        constants = [value for node in graph.prelude for value in node.results() if used[value]]
        self.prelude_state = [name for name, value in graph.state.items() if value in early]
        self.state = [name for name, value in graph.state.items() if used[value]]
        self.updated = [value.name for node in graph.nodes for value in node.updates]
        self.written = list(graph.writes)
        # What an initializer makes is referred to by nothing else, so a cell can keep it uncopied.
        made = {node.output for node in graph.nodes if node.type in _INITIALIZERS}
        self.fresh = {name for name, v in graph.writes.items() if v in made and used[v] == 1}
        # State that only a branch or a loop carries may be missing from the scope.
        needed = early.union(graph.fetches, *(values_in(node.inputs) for node in graph.walk()))
        self.required_state = [name for name, value in graph.state.items() if value in needed]

        def state(names: list[str]) -> list[Any]:
            return [graph.state[name] for name in names]

        prelude = generate([state(self.prelude_state)], graph.prelude, constants, options.device)
        inputs = [graph.feeds.values(), state(self.state), constants]
        main = generate(inputs, graph.nodes, graph.results(), options.device)
        self.prepare = _callable(prelude, options.hooks, [])
        self.run = _callable(main, options.hooks, _contexts(graph))


def _contexts(graph: Graph) -> list[Callable[[], Any]]:
    tapes = [node for node in graph.walk() if node.type == "run_tape"]
    contexts: list[Callable[[], Any]] = [torch.enable_grad] if tapes else []
    # The tuned kernels have no second derivatives.
    if any(node.attrs["differentiated"] for node in tapes):
        contexts.append(kernels.plain_twins)
    return contexts


def _callable(
    routine: Routine, hooks: Sequence[Hook], contexts: Sequence[Callable[[], Any]]
) -> Callable[..., list[Held]]:
    function = routine.function(hooks)

    def call(*groups: Sequence[Held]) -> list[Held]:
        try:
            if not contexts:
                return function(*groups)
            with ExitStack() as stack:
                for context in contexts:
                    stack.enter_context(context())
                return function(*groups)
        except Exception as error:
            better = explained(error, routine)
            if better is error:
                raise
            raise better.with_traceback(None) from None

    return call
