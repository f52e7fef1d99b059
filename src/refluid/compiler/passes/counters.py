"""Counts a loop's iterations in Python numbers, which cost no kernel and no wait for a device."""

from collections import defaultdict
from collections.abc import Callable

from refluid.compiler.builder import building
from refluid.compiler.graph import Graph, Node, Value, make_node, mapped, specs_of
from refluid.core.interpreter import bind
from refluid.core.signatures import apply_rule
from refluid.ir import VarType
from refluid.ops.control_flow.blocks import from_host, on_host


def keep_counters_on_host(graph: Graph) -> None:
    """Work out counters and conditions in Python. Only readers that need a tensor get one."""
    if not any(node.body for node in graph.nodes):
        return
    functions = {node: found for node in graph.walk() if (found := _on_host(node))}
    numbers = _numbers(graph, list(functions))
    conversions: dict[Value, list[Node]] = {}

    def as_tensor(value: Value) -> Value:
        if value not in numbers:
            return value
        if value not in conversions:
            with building(conversions.setdefault(value, [])):
                bind(from_host, value, dtype=value.spec.dtype)
        return conversions[value][0].output

    for region in graph.regions():
        for position, node in enumerate(region):
            if node in functions and node.output in numbers:
                inputs, function = [list(node.reads())], functions[node]
                region[position] = make_node(
                    on_host,
                    inputs,
                    node.outputs,
                    node.source,
                    function=function,
                    dtype=node.output.spec.dtype,
                )
                continue
            node.inputs = [
                argument if node.body or slot.scalar else mapped(argument, as_tensor)
                for slot, argument in zip(node.op.inputs, node.inputs)
            ]
            for carry in node.carries:
                if carry.result not in numbers:
                    carry.initial, carry.final = as_tensor(carry.initial), as_tensor(carry.final)
    graph.fetches = list(map(as_tensor, graph.fetches))
    graph.writes = {name: as_tensor(value) for name, value in graph.writes.items()}
    graph.insert_after(conversions)


def _on_host(node: Node) -> Callable[..., int] | None:
    rule = node.op.scalar_rule
    if rule and node.output and node.output.spec.dtype in (VarType.INT64, VarType.BOOL):
        return apply_rule(rule, specs_of(node), node.attrs)
    return None


def _numbers(graph: Graph, candidates: list[Node]) -> set[Value]:
    """The values that come from nothing but constants, lengths and one another."""
    measured = VarType.LOD_TENSOR_ARRAY, VarType.LOD_RANK_TABLE
    needs = {
        node.output: [value for value in node.reads() if value.spec.kind not in measured]
        for node in candidates
    }
    for node in graph.walk():
        for carry in node.carries:
            needs[carry.inside] = needs[carry.result] = [carry.initial, carry.final]
    dependents = defaultdict(list)
    for value, needed in needs.items():
        for each in needed:
            dependents[each].append(value)
    numbers = set(needs)
    tensors = [value for value in dependents if value not in numbers]
    while tensors:
        spoiled = numbers.intersection(dependents[tensors.pop()])
        numbers -= spoiled
        tensors += spoiled
    return numbers
