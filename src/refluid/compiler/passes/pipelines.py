"""Runs a recurrence and the frozen layers around it as one native pipeline."""

from collections import Counter

from refluid.compiler.builder import building
from refluid.compiler.graph import Body, Carry, Graph, Node, Value, mapped, specs_of, values_in
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag, apply_rule
from refluid.ops.rnn.pipelines import FrozenLayer, if_declined, make_pipeline, run_pipeline
from refluid.ops.state.storage import prepack


def make_pipelines(graph: Graph) -> None:
    """The layers stay, in a branch for the batches that the pipeline declines.

    So large batches, other devices and every error take the usual path.
    """
    if any(node.updates or Tag.SHAPE_CHECK in node.op.tags for node in graph.walk()):
        return
    uses, frozen = graph.use_counts(), graph.constant_state()
    frozen.update(n.output for n in graph.nodes if n.op is prepack and n["Weight"] in frozen)
    layers = [node for node in graph.nodes if _is_stage(node, frozen, uses)]
    replacements: dict[Node, list[Node]] = {}
    for line in _lines(layers, uses):
        if any(Tag.RECURRENT in node.op.tags for node in line):
            replacements |= {node: [] for node in line}
            replacements[line[-1]] = _piped(line)
    graph.nodes[:] = [new for node in graph.nodes for new in replacements.get(node, [node])]


def _rows_slot(node: Node) -> str:
    return node.op.lod_from[node.op.outputs[0].name]


def _weights(node: Node) -> list[Value]:
    return [value for slot, value in node.slot_inputs() if slot.name != _rows_slot(node)]


def _is_stage(node: Node, frozen: set[Value], uses: Counter[Value]) -> bool:
    rule = node.op.stage_rule
    if not (rule and node.output and apply_rule(rule.when, specs_of(node), node.attrs)):
        return False
    others_read = any(uses[value] for value in values_in(node.outputs[1:]))
    return frozen.issuperset(_weights(node)) and not others_read


def _lines(layers: list[Node], uses: Counter[Value]) -> list[list[Node]]:
    """The layers, in runs where each is all that reads the one before."""
    ending_in: dict[Value, list[Node]] = {}
    for node in layers:
        rows = node[_rows_slot(node)]
        joins = uses[rows] == 1 and Tag.LOOKUP not in node.op.tags
        ending_in[node.output] = [*(ending_in.pop(rows, []) if joins else []), node]
    return list(ending_in.values())


def _frozen_layer(node: Node, positions: dict[Value, int]) -> FrozenLayer:
    inputs = [
        argument.spec if slot.name == _rows_slot(node) else mapped(argument, positions.get)
        for slot, argument in zip(node.op.inputs, node.inputs)
    ]
    return FrozenLayer(node.op, inputs, node.attrs)


def _piped(line: list[Node]) -> list[Node]:
    first, last = line[0], line[-1]
    result, weights = last.output, [weight for node in line for weight in _weights(node)]
    positions = {weight: position for position, weight in enumerate(weights)}
    layers = [_frozen_layer(node, positions) for node in line]
    with building([], last.source) as nodes:
        pipeline = bind(make_pipeline, weights, layers=layers, name="pipeline")
        rows = first[_rows_slot(first)]
        piped = bind(run_pipeline, rows, pipeline, result=result.spec, name=result.name)
        bind(if_declined, piped)
    last.outputs[0] = result.again()
    nodes[-1].body = Body(line, [Carry(piped, result.again(), last.output, result)], False)
    return nodes
