"""Compiles the body of a recurrence, which treats each row by itself, and its backward pass.

Only the gradients of the states must be found step by step. The others are found afterwards from
the rows of all steps, so that of a weight is one matmul.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace

from refluid.compiler.autodiff.static import pull_back
from refluid.compiler.fusions.pointwise import fuse_pointwise_in_cell
from refluid.compiler.graph import Graph, Node, Value
from refluid.compiler.passes.command_buffers import as_function, as_segment, command_rule
from refluid.compiler.passes.dead_code import remove_dead_code
from refluid.ops.autodiff.tape import detach
from refluid.ops.control_flow.scan import Cell, Nodes, Pullback, Step
from refluid.ops.math.linear import fc, linear


@dataclass
class CellGraph:
    """In its types only numbers of rows are unknown. Each dict leads to a value outside."""

    inputs: dict[Value, Value] = field(default_factory=dict)
    states: dict[Value, Value] = field(default_factory=dict)
    weights: dict[Value, Value] = field(default_factory=dict)
    shared: dict[Value, Value] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    updates: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    # Those of the four dicts' values that may require grad.
    taped: set[Value] = field(default_factory=set)


def compile_cell(cell: CellGraph, reverse: bool, loop: Nodes) -> Cell | None:
    """None if an operator lacks a `command` rule, or a `vjp` rule that is needed."""
    inputs, states, constants = list(cell.inputs), list(cell.states), [*cell.weights, *cell.shared]
    given = [*inputs, *states, *constants]
    graph = Graph(nodes=cell.nodes, fetches=[*cell.updates, *cell.results])
    fuse_pointwise_in_cell(graph, _fixed_values(cell.nodes, constants))
    _spread_tape(cell)
    seeded = [i for i, value in enumerate(cell.results) if value in cell.taped]
    carried = [i for i, value in enumerate(states) if value in cell.taped] if seeded else []
    seeds = [(cell.results[i], cell.results[i].again()) for i in seeded]
    carries = [(cell.updates[i], states[i].again()) for i in carried]
    found = pull_back(cell.nodes, [*seeds, *carries], given if seeded else [], cell.taped)
    if found is None:
        return None
    fetches, fixed = graph.fetches, _fixed_values(cell.nodes, constants)
    forward = Graph(nodes=list(map(_copy, cell.nodes)), fetches=fetches)
    early = [_copy(node) for node in cell.nodes if fixed.issuperset(node.reads())]
    backward = Graph(nodes=[*early, *found[0]], fetches=list(found[1].values()))
    for graph in backward, forward:
        graph.substitute({node.output: node["X"] for node in cell.nodes if node.op is detach})
    remove_dead_code(backward)
    updates, results = forward.fetches[: len(states)], forward.fetches[len(states) :]
    made = {*states, *(value for node in cell.nodes for value in node.results())} - fixed
    residuals = [value for node in backward.nodes for value in node.reads() if value in made]
    outputs = list(dict.fromkeys([*results, *residuals]))
    if not (step := _step(forward.nodes, inputs, states, constants, [*updates, *outputs])):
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
        positions = {value: position for position, value in enumerate(given)}
        taped_step = as_function([given], cell.nodes, fetches)
        sources = [positions[value] for value in grads]
        pullback = Pullback(parts[0], seeded, carried, parts[1], sources, taped_step)
    specs = [value.spec for value in given]
    return Cell(specs, step, list(map(outputs.index, results)), pullback, reverse, loop)


def _spread_tape(cell: CellGraph) -> None:
    for node in cell.nodes:
        if any(x in cell.taped and s.name not in node.op.no_grad for s, x in node.slot_inputs()):
            cell.taped.update(node.results())


def _fixed_values(nodes: list[Node], constants: list[Value]) -> set[Value]:
    """Those that are the same at every step."""
    fixed = set(constants)
    for node in nodes:
        if fixed.issuperset(node.reads()):
            fixed.update(node.results())
    return fixed


def _split_backward(
    nodes: list[Node],
    rows: list[Value],
    carries: dict[Value, Value],
    constants: list[Value],
    grads: list[Value],
) -> tuple[Step, Nodes] | None:
    """The step that gives the next `carries`, and what gives `grads` after the steps."""
    inner, fixed = _needed(nodes, carries.values()), _fixed_values(nodes, constants)
    stepped = {*carries, *(x for node in inner for x in node.results() if _has_rows(x))} - fixed
    outer = _needed(nodes, grads, stepped)
    wanted = [*grads, *(value for node in outer for value in node.reads())]
    kept = [value for value in dict.fromkeys(wanted) if value in stepped]
    graph = Graph(nodes=inner, fetches=[*carries.values(), *kept])
    fuse_pointwise_in_cell(graph, fixed)
    step = _step(graph.nodes, rows, list(carries), constants, graph.fetches)
    return (step, as_function([[*rows, *kept], constants], outer, grads)) if step else None


def _has_rows(value: Value) -> bool:
    return value.spec.shape[:1] == (-1,)


def _copy(node: Node) -> Node:
    return replace(node, inputs=list(node.inputs))


def _needed(
    nodes: Sequence[Node], results: Iterable[Value], given: Container[Value] = ()
) -> list[Node]:
    """Copies of the nodes that lead to the results."""
    wanted, found = set(results), []
    for node in reversed(nodes):
        if any(value in wanted and value not in given for value in node.results()):
            found.append(_copy(node))
            wanted.update(node.reads())
    return found[::-1]


def _step(
    nodes: list[Node],
    inputs: list[Value],
    states: list[Value],
    constants: list[Value],
    outputs: list[Value],
) -> Step | None:
    fixed = _fixed_values(nodes, constants)
    inner, weights = _needed(nodes, outputs, fixed), {}
    for node in inner:
        if node.op in (fc, linear) and node["W"] in fixed:
            weights[packed := node["W"].again()] = node["W"]
            node["W"] = packed
    rules = {node: rule for node in inner if (rule := command_rule(node, set(), set()))}
    if len(rules) < len(inner):
        return None
    read = [*outputs, *(value for node in inner for value in node.reads())]
    shared = [value for value in dict.fromkeys(read) if value in fixed]
    early = [*weights.values(), *shared]
    before = as_function([constants], _needed(nodes, early), early)
    segment = as_segment(rules, [], [*inputs, *states, *weights, *shared], outputs)
    return Step(segment, len(inputs), len(states), len(weights), before)
