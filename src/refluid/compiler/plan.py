"""Compiles a program, for given feeds and fetches, to a plan that any thread can run."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from refluid.compiler.codegen.errors import explained
from refluid.compiler.codegen.python import GeneratedCode, Hook, generate
from refluid.compiler.graph import Graph, Value, mapped
from refluid.compiler.inference import input_type
from refluid.compiler.optimize import Options, lowered_graph, optimize
from refluid.core.collection import without_gc
from refluid.core.dispatch import reference_mode
from refluid.core.primitive import Tag
from refluid.core.values import TORCH_DTYPES, Ragged, spec_of
from refluid.ir import ProgramDesc, VarSpec
from refluid.ops.autodiff.tape import run_tape

# After so many plans, state of an undeclared shape is taken to go on changing.
_MOST_EXACT_PLANS = 4


class Compiler:
    """Compiles a program for given feeds and fetches, once for each set of types that they have.

    `reads` and `writes` name the state that any of its plans may read and change.
    """

    @without_gc()
    def __init__(
        self, program: ProgramDesc, feeds: Sequence[str], fetches: Sequence[str], options: Options
    ) -> None:
        self._request = program, feeds, fetches, options
        graph = lowered_graph(*self._request)
        self.reads = list(graph.state)
        self.writes = [*graph.writes, *(v.name for node in graph.nodes for v in node.updates)]
        self._unused_graphs = [graph]
        self._plans: list[Plan] = []

    def plan_for(self, fed: Sequence[Ragged], state: Sequence[Ragged]) -> "Plan":
        """A plan for these feeds, and these values of `reads`."""
        for plan in self._plans:
            if plan.takes_feeds(fed) and plan.takes_state(state):
                return plan
        with without_gc():
            try:
                graph = self._unused_graphs.pop()
            except IndexError:
                graph = lowered_graph(*self._request)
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
        # State that is only passed along, as by a branch, may be missing from the scope.
        needed = {
            value
            for node in graph.walk()
            for slot, value in node.slot_inputs()
            if not (node.op.internal and slot.nullable)
        }
        self.required_state = {v.name for v in needed.union(graph.fetches).intersection(reads)}
        self.graph = optimize(graph, options)
        used = graph.use_counts()
        early = {value for node in graph.prelude for value in node.reads()}
        constants = [value for node in graph.prelude for value in node.results() if used[value]]
        used.update(value for node in graph.walk() for value in node.updates)
        self.prelude_state = [index for index, value in enumerate(reads) if value in early]
        self.state = [index for index, value in enumerate(reads) if used[value]]
        self.constants = list(map(_formulas(graph, reads, options).__getitem__, constants))
        in_place = (
            node for node in graph.nodes if not node.body and Tag.EFFECT not in node.op.tags
        )
        self.updated = [value.name for node in in_place for value in node.updates]
        self.written = list(graph.writes)
        self.uses_transaction = graph.transaction in used
        # What an initializer makes is referred to by nothing else, so a cell can keep it uncopied.
        makers = (node for node in graph.nodes if Tag.FRESH in node.op.tags)
        made = {node.output for node in makers if not any(node.reads())}
        self.fresh = {name for name, v in graph.writes.items() if v in made and used[v] == 1}

        early_state = [reads[index] for index in self.prelude_state]
        prelude = generate([early_state], graph.prelude, constants, options.device)
        state = [reads[index] for index in self.state]
        inputs = [graph.feeds.values(), state, constants, [graph.transaction]]
        main = generate(inputs, graph.nodes, graph.results(), options.device)
        self.prelude = _callable(prelude, options.hooks, [])
        self.run = _callable(main, options.hooks, _contexts(graph))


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
    tapes = [node for node in graph.walk() if node.op is run_tape]
    contexts: list[Callable[[], Any]] = [torch.enable_grad] if tapes else []
    # The tuned kernels have no second derivatives.
    if any(node.attrs["differentiated"] for node in tapes):
        contexts.append(reference_mode)
    return contexts


def _callable(
    generated: GeneratedCode, hooks: Sequence[Hook], contexts: Sequence[Callable[[], Any]]
) -> Callable[..., list[Ragged]]:
    function = generated.function(hooks)

    def call(*groups: Sequence[Ragged]) -> list[Ragged]:
        try:
            if not contexts:
                return function(*groups)
            with ExitStack() as stack:
                for context in contexts:
                    stack.enter_context(context())
                return function(*groups)
        except Exception as error:
            better = explained(error, generated)
            if better is error:
                raise
            raise better.with_traceback(None) from None

    return call
