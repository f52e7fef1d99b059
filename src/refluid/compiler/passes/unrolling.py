"""Writes out the steps of a small `StaticRNN`, whose time would go to Python and the tape."""

import math
from collections import defaultdict

from refluid.compiler.autodiff.decompositions import DECOMPOSITIONS
from refluid.compiler.builder import building
from refluid.compiler.graph import Graph, Node, Value, mapped, walk
from refluid.compiler.inference import infer_types
from refluid.compiler.passes.dead_code import remove_dead_code
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag
from refluid.ir import VarType
from refluid.ops.autodiff.tape import backward
from refluid.ops.control_flow.arrays import (
    read_from_array,
    split_steps,
    stack_steps,
    write_to_array,
)
from refluid.ops.control_flow.blocks import rnn_memory_helper
from refluid.ops.math.basic import assign
from refluid.ops.state.storage import with_lod_of
from refluid.ops.tensor.joining import split, stack
from refluid.ops.tensor.reshaping import squeeze

_FEWEST_STEPS, _MOST_NODES = 8, 4000
_NARROWEST = 16
# Each step makes its own gradient of the weights, where a loop makes one for all.
_MOST_WEIGHTS = 50_000


def unroll_loops(graph: Graph) -> None:
    """The steps then have a static backward pass, and run in one command buffer."""
    writers = {value: node for node in graph.nodes for value in node.results()}
    stacks = {node["X"]: node for node in graph.nodes if node.op is stack_steps}
    splits = {id(node.source): node for node in graph.nodes if node.op is split_steps}
    if not splits or any(Tag.SHAPE_CHECK in node.op.tags for node in graph.walk()):
        return
    weights = set(graph.state.values())
    for value, node in writers.items():
        if weights.intersection(node.reads()) and weights.issuperset(node.reads()):
            weights.add(value)
    replacements: dict[Node, list[Node]] = {}
    results: dict[Value, Value] = {}
    for loop in graph.nodes:
        inputs = splits.get(id(loop.source)) if loop.body else None
        if inputs and _is_worth_unrolling(loop, inputs, weights):
            replacements[loop] = _unrolled(loop, inputs, stacks, results)
            replacements.update((stacks[v], []) for v in loop.results() if v in stacks)
    if replacements:
        graph.nodes[:] = [new for node in graph.nodes for new in replacements.get(node, [node])]
        graph.substitute(results)
        remove_dead_code(graph)
        infer_types(graph)


def _is_worth_unrolling(loop: Node, inputs: Node, weights: set[Value]) -> bool:
    body = list(walk([loop]))[1:]
    if loop.updates or any(node.body or node.op is backward or not node.op.pure for node in body):
        return False
    # Only a scan spells out a `gru_unit`. Here it would keep all the steps on the tape.
    if any(node.op in DECOMPOSITIONS for node in body):
        return False
    if any(value.spec.rank < 2 for value in inputs["X"]):
        return False
    steps, *others = {value.spec.shape[0] for value in inputs["X"]}
    read = {value for node in body for value in node.reads()}
    sizes = [math.prod(value.spec.shape or [-1]) for value in read & weights]
    dense = (c.inside.spec for c in loop.carries if c.inside.spec.kind is VarType.LOD_TENSOR)
    return (
        not others
        and _FEWEST_STEPS <= steps <= _MOST_NODES // len(body)
        and min(sizes, default=0) >= 0
        and sum(sizes) <= _MOST_WEIGHTS
        and any(spec.shape and spec.shape[-1] >= _NARROWEST for spec in dense)
    )


def _unrolled(
    loop: Node, inputs: Node, stacks: dict[Value, Node], results: dict[Value, Value]
) -> list[Node]:
    """The nodes to stand in the loop's place. `results` gets what replaces those of its carries."""
    assert loop.body is not None
    steps, order = inputs["X"][0].spec.shape[0], -1 if inputs.attrs["reverse"] else 1
    current = {carry.inside: carry.initial for carry in loop.carries}
    gathered: dict[Value, list[Value]] = defaultdict(list)

    def now(value: Value) -> Value:
        return current.get(value, value)

    with building([], loop.source) as nodes:
        slices = {
            array: bind(split, whole, num=steps, name=array.name)[::order]
            for whole, array in zip(inputs["X"], inputs.outputs[0])
        }
        for step in range(steps):
            for node in loop.body.nodes:
                if node.op is read_from_array and node["X"] in slices:
                    part = slices[node["X"]][step]
                    current[node.output] = bind(squeeze, part, axes=(0,), name=node.output.name)
                elif node.op is write_to_array and node.source is loop.source:
                    gathered[node.output].append(now(node["X"]))
                else:
                    nodes.append(_copy(node, [mapped(each, now) for each in node.inputs]))
                    current.update(zip(node.results(), nodes[-1].results()))
            current.update([(carry.inside, now(carry.final)) for carry in loop.carries])
        without_lod = next(iter(slices.values()))[0]
        for carry in loop.carries:
            if carry.final in gathered:
                stacked = bind(stack, gathered[carry.final][::order], name=carry.result.name)
                bind(with_lod_of, stacked, without_lod, out={"Out": stacks[carry.result].output})
            else:
                results[carry.result] = current[carry.inside]
    return nodes


def _copy(node: Node, inputs: list[object]) -> Node:
    op = assign if node.op is rnn_memory_helper else node.op
    outputs = [mapped(each, Value.again) for each in node.outputs]
    return Node(op, inputs, outputs, dict(node.attrs), node.source)
