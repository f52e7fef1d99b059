"""Compiles the body of a recurrence, which treats each row by itself, and its backward pass.

Only the gradients of the states must be found step by step. The others are found afterwards from
the rows of all steps, so that of a weight is one matmul.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from refluid.compiler.autodiff.static import pull_back
from refluid.compiler.fusions.pointwise import fuse_pointwise
from refluid.compiler.graph import Graph, Node, Value
from refluid.compiler.passes.command_buffers import as_function, as_segment, command_rule
from refluid.compiler.passes.dead_code import remove_dead_code
from refluid.ops.autodiff.tape import detach
from refluid.ops.control_flow.scan import Cell, Nodes, Pullback, Step
from refluid.ops.math.linear import linear


@dataclass
class CellGraph:
    """In its types only the number of rows is unknown. Each dict leads to a value outside."""

    inputs: dict[Value, Value] = field(default_factory=dict)
    states: dict[Value, Value] = field(default_factory=dict)
    weights: dict[Value, Value] = field(default_factory=dict)
    shared: dict[Value, Value] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    updates: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    taped: set[Value] = field(default_factory=set)


def compile_cell(cell: CellGraph, reverse: bool, loop: Nodes) -> Cell | None:
    """None if an operator lacks a `command` rule, or a `vjp` rule that is needed."""
    inputs, states, constants = list(cell.inputs), list(cell.states), [*cell.weights, *cell.shared]
    seeded = [i for i, value in enumerate(cell.results) if value in cell.taped]
    carried = [i for i, value in enumerate(states) if value in cell.taped] if seeded else []
    seeds = [(cell.results[i], cell.results[i].again()) for i in seeded]
    carries = [(cell.updates[i], states[i].again()) for i in carried]
    sources = [*inputs, *states, *constants] if seeded else []
    found = pull_back(cell.nodes, [*seeds, *carries], sources, cell.taped)
    if found is None:
        return None
    backward = Graph(nodes=found[0], fetches=list(found[1].values()))
    forward = Graph(nodes=cell.nodes, fetches=[*cell.updates, *cell.results])
    for graph in backward, forward:
        graph.substitute({node.output: node["X"] for node in cell.nodes if node.op is detach})
        remove_dead_code(graph)
    updates, results = forward.fetches[: len(states)], forward.fetches[len(states) :]
    made = {*states, *(value for node in cell.nodes for value in node.results())}
    residuals = [value for node in backward.nodes for value in node.reads() if value in made]
    outputs = list(dict.fromkeys([*results, *residuals]))
    step = _step(
        cell.nodes, inputs, states, list(cell.weights), list(cell.shared), [*updates, *outputs]
    )
    if step is None:
        return None
    pullback = None
    if seeded:
        grads = dict(zip(found[1], backward.fetches))
        # An output that is also an input has two places, and either will do.
        rows = [*inputs, *outputs, *(seed for _, seed in seeds)]
        carried_grads = {grad: grads.pop(states[i]) for i, (_, grad) in zip(carried, carries)}
        parts = _split_backward(backward.nodes, rows, carried_grads, constants, [*grads.values()])
        if parts is None:
            return None
        positions = {value: position for position, value in enumerate(sources)}
        pullback = Pullback(parts[0], seeded, carried, *parts[1:], [positions[x] for x in grads])
    return Cell(step, list(map(outputs.index, results)), pullback, reverse, loop)


def _split_backward(
    nodes: list[Node],
    rows: list[Value],
    carries: dict[Value, Value],
    constants: list[Value],
    grads: list[Value],
) -> tuple[Step, Nodes, Nodes] | None:
    """The step that gives the next `carries`, what runs before the steps and what gives `grads`."""
    fixed = set(constants)
    for node in nodes:
        if fixed.issuperset(node.reads()):
            fixed.update(node.results())
    inner = _needed(nodes, carries.values(), fixed.__contains__)
    stepped = {*carries, *(x for node in inner for x in node.results() if _has_rows(x))}
    outer = _needed(nodes, grads, stepped.__contains__)
    wanted = [*grads, *(value for node in outer for value in node.reads())]
    kept = [value for value in dict.fromkeys(wanted) if value in stepped]
    after = as_function([[*rows, *kept], constants], outer, grads)

    graph = Graph(nodes=inner, fetches=[*carries.values(), *kept])
    fuse_pointwise(graph)
    remove_dead_code(graph)
    weights: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.op is linear and node["W"] in fixed:
            weights[packed := node["W"].again()] = node["W"]
            node["W"] = packed
    shared = list({value: None for node in graph.nodes for value in node.reads() if value in fixed})
    early = [*weights.values(), *shared]
    before = as_function([constants], _needed(nodes, early, lambda _: False), early)
    step = _step(graph.nodes, rows, list(carries), list(weights), shared, graph.fetches)
    return (step, before, after) if step else None


def _has_rows(value: Value) -> bool:
    return value.spec.shape[:1] == (-1,)


def _needed(
    nodes: Sequence[Node], results: Iterable[Value], is_given: Callable[[Value], bool]
) -> list[Node]:
    """Copies of the nodes that lead to the results."""
    wanted, found = set(results), []
    for node in reversed(nodes):
        if any(value in wanted and not is_given(value) for value in node.results()):
            found.append(Node(node.op, list(node.inputs), node.outputs, node.attrs, node.source))
            wanted.update(node.reads())
    return found[::-1]


def _step(
    nodes: list[Node],
    inputs: list[Value],
    states: list[Value],
    weights: list[Value],
    shared: list[Value],
    outputs: list[Value],
) -> Step | None:
    rules = {node: rule for node in nodes if (rule := command_rule(node, set(), set()))}
    if len(rules) < len(nodes):
        return None
    segment = as_segment(rules, [], [*inputs, *states, *weights, *shared], outputs)
    return Step(segment, len(inputs), len(states), len(weights))
