"""Compiles a program, for given feeds and fetches, to a plan that any thread can run."""

import gc
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from refluid.compiler.autodiff.tape import record_tape
from refluid.compiler.codegen.errors import explained, refuse_unset_reads
from refluid.compiler.codegen.python import Hook, Routine, generate
from refluid.compiler.graph import Graph, Value, mapped, values_in
from refluid.compiler.inference import infer_types, input_type
from refluid.compiler.lowering.operators import lower
from refluid.compiler.optimize import PASS_NAMES, REWRITES
from refluid.compiler.passes.constants import hoist_constants
from refluid.compiler.passes.dead_code import remove_dead_code
from refluid.compiler.passes.mutations import expose_state_to_callbacks, guard_updates, sink_updates
from refluid.compiler.passes.snapshots import protect_snapshots
from refluid.compiler.passes.sparse import densify_where_needed
from refluid.core.dispatch import reference_mode
from refluid.core.values import TORCH_DTYPES, Ragged, spec_of
from refluid.errors import near_match
from refluid.ir import ProgramDesc, VarSpec

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Options:
    device: torch.device = CPU
    disabled_passes: frozenset[str] = frozenset()
    # Whether the caller differentiates the fetches, with state and feeds that require grad.
    differentiable: bool = False
    # The variables that the caller's gradients do not pass.
    stopped: frozenset[str] = frozenset()
    hooks: tuple[Hook, ...] = ()
    hooks_may_raise: bool = False

    def __post_init__(self) -> None:
        for name in self.disabled_passes - PASS_NAMES:
            raise ValueError(f"there is no pass {name!r}.{near_match(name, PASS_NAMES)}")


def _lowered(
    program: ProgramDesc, feeds: Sequence[str], fetches: Sequence[str], options: Options
) -> Graph:
    graph = lower(program, feeds, fetches, in_scope=not options.differentiable)
    remove_dead_code(graph)
    refuse_unset_reads(graph, program)
    return graph


def optimized_graph(
    program: ProgramDesc, feeds: Sequence[str], fetches: Sequence[str], options: Options
) -> Graph:
    """The graph that runs when the feeds and the state are as declared."""
    return _optimized(_lowered(program, feeds, fetches, options), options)


def _optimized(graph: Graph, options: Options) -> Graph:
    infer_types(graph)
    expose_state_to_callbacks(graph)
    sink_updates(graph)
    record_tape(graph, options.differentiable, options.stopped)
    guard_updates(graph, all_may_fail=options.hooks_may_raise)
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


# After so many plans, state of an undeclared shape is taken to go on changing.
_MOST_EXACT_PLANS = 4
_INITIALIZERS = ("fill_constant", "gaussian_random", "truncated_gaussian_random", "uniform_random")
_FROZEN_STATE = {
    "pack_weights",
    "share_loop_weights",
    "share_tables",
    "make_pipelines",
    "hoist_constants",
}


@contextmanager
def _without_gc() -> Iterator[None]:
    """Compiling makes little garbage, and searching for it takes more than linear time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Compiler:
    """Compiles a program for given feeds and fetches, once for each set of types that they have.

    `reads` and `writes` name the state that any of its plans may read and change.
    """

    @_without_gc()
    def __init__(
        self, program: ProgramDesc, feeds: Sequence[str], fetches: Sequence[str], options: Options
    ) -> None:
        self._request = program, feeds, fetches, options
        graph = _lowered(*self._request)
        self.reads = list(graph.state)
        self.writes = [*graph.writes, *(v.name for node in graph.nodes for v in node.updates)]
        self._unused_graphs = [graph]
        self._plans: list[Plan] = []

    def plan_for(self, fed: Sequence[Ragged], state: Sequence[Ragged]) -> "Plan":
        """A plan for these feeds, and these values of `reads`."""
        for plan in self._plans:
            if plan.takes_feeds(fed) and plan.takes_state(state):
                return plan
        with _without_gc():
            try:
                graph = self._unused_graphs.pop()
            except IndexError:
                graph = _lowered(*self._request)
            for value, (given, _) in zip(graph.feeds.values(), fed, strict=True):
                # A caller who traces the plan may want any size to vary.
                hint = value.spec.with_shape() if self._request[-1].differentiable else value.spec
                value.spec = input_type(hint, given, trust_sizes=False)
            for value, (given, _) in zip(graph.state.values(), state, strict=True):
                value.spec = input_type(value.spec, given, len(self._plans) < _MOST_EXACT_PLANS)
            plan = Plan(graph, self._request[-1])
        self._plans.append(plan)
        return plan


class Plan:
    """A program compiled for certain types. It holds no state of its own.

    `prelude` takes the variables `prelude_state` and gives the constants that `run` needs.
    `run` takes feeds, the variables `state`, those constants and a transaction. It overwrites the
    variables `updated`, and returns the fetches followed by the new values of those `written`.
    `prelude_state` and `state` hold positions in the compiler's `reads`.
    """

    def __init__(self, graph: Graph, options: Options) -> None:
        reads = list(graph.state.values())
        self.takes_feeds = _guard([value.spec for value in graph.feeds.values()])
        self.takes_state = _guard([value.spec for value in reads])
        self.graph = _optimized(graph, options)
        used = graph.use_counts()
        early = {value for node in graph.prelude for value in node.reads()}
        constants = [value for node in graph.prelude for value in node.results() if used[value]]
        used.update(value for node in graph.walk() for value in node.updates)
        self.prelude_state = [index for index, value in enumerate(reads) if value in early]
        self.state = [index for index, value in enumerate(reads) if used[value]]
        self.constants = list(map(_formulas(graph, reads, options).__getitem__, constants))
        in_place = (node for node in graph.nodes if node.type != "load_state" and not node.body)
        self.updated = [value.name for node in in_place for value in node.updates]
        self.written = list(graph.writes)
        self.uses_transaction = graph.transaction in used
        # What an initializer makes is referred to by nothing else, so a cell can keep it uncopied.
        made = {node.output for node in graph.nodes if node.type in _INITIALIZERS}
        self.fresh = {name for name, v in graph.writes.items() if v in made and used[v] == 1}
        # State that only a branch or a loop carries may be missing from the scope.
        readers = (node for node in graph.walk() if node.type not in _PASS_ON_MISSING_STATE)
        needed = early.union(graph.fetches, *(values_in(node.inputs) for node in readers))
        self.required_state = {name for name, value in graph.state.items() if value in needed}

        early_state = [reads[index] for index in self.prelude_state]
        prelude = generate([early_state], graph.prelude, constants, options.device)
        state = [reads[index] for index in self.state]
        inputs = [graph.feeds.values(), state, constants, [graph.transaction]]
        main = generate(inputs, graph.nodes, graph.results(), options.device)
        self.prelude = _callable(prelude, options.hooks, [])
        self.run = _callable(main, options.hooks, _contexts(graph))


_PASS_ON_MISSING_STATE = ("addresses", "load_state", "store_state", "tie_gradients")


def _guard(specs: Sequence[VarSpec]) -> Callable[[Sequence[Ragged]], bool]:
    """A test of whether values have these types."""
    checks = [
        (spec, TORCH_DTYPES.get(spec.dtype), [(i, n) for i, n in enumerate(spec.shape) if n >= 0])
        for spec in specs
    ]

    def fits(values: Sequence[Ragged]) -> bool:
        for (spec, dtype, sizes), (value, _) in zip(checks, values):
            if type(value) is torch.Tensor and value.dtype is dtype:
                shape: Sequence[int] = value.shape
            elif (actual := spec_of(value, spec)).dtype is spec.dtype and actual.kind is spec.kind:
                shape = actual.shape
            else:
                return False
            if len(shape) != len(spec.shape):
                return False
            for axis, size in sizes:
                if shape[axis] != size:
                    return False
        return True

    return fits


def _formulas(
    graph: Graph, reads: Sequence[Value], options: Options
) -> dict[Value, tuple[bytes, list[int]]]:
    """For each constant, a digest of how it is made and the positions of the state in it."""
    found = {value: (str(options.device).encode(), [index]) for index, value in enumerate(reads)}
    for node in graph.prelude:
        inputs = [mapped(each, lambda value: found[value][0]) for each in node.inputs]
        places = [index for value in node.reads() for index in found[value][1]]
        sources = list(dict.fromkeys(places))
        text = repr((node.type, node.attrs, inputs, list(map(sources.index, places))))
        for number, value in enumerate(node.results()):
            found[value] = hashlib.blake2b(f"{number}{text}".encode()).digest(), sources
    return found


def _contexts(graph: Graph) -> list[Callable[[], Any]]:
    tapes = [node for node in graph.walk() if node.type == "run_tape"]
    contexts: list[Callable[[], Any]] = [torch.enable_grad] if tapes else []
    # The tuned kernels have no second derivatives.
    if any(node.attrs["differentiated"] for node in tapes):
        contexts.append(reference_mode)
    return contexts


def _callable(
    routine: Routine, hooks: Sequence[Hook], contexts: Sequence[Callable[[], Any]]
) -> Callable[..., list[Ragged]]:
    function = routine.function(hooks)

    def call(*groups: Sequence[Ragged]) -> list[Ragged]:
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
