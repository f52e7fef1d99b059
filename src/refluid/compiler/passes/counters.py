"""Counts a loop's turns in plain numbers, which cost no kernel and no wait for a device."""

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from refluid.compiler.graph import Graph, Node, Value, make_node, mapped, values_in
from refluid.core.primitive import Slot
from refluid.ir import VarType
from refluid.ops.tensor.creation import constant

_COUNTS: dict[str, Callable[[Any], int]] = {
    "lod_array_length": len,
    "max_sequence_len": lambda table: len(table.step_sizes),
}
_CONDITIONS: dict[str, Callable[..., bool]] = {
    "equal": operator.eq,
    "greater_equal": operator.ge,
    "greater_than": operator.gt,
    "less_equal": operator.le,
    "less_than": operator.lt,
    "logical_and": operator.and_,
    "logical_not": operator.not_,
    "logical_or": operator.or_,
    "not_equal": operator.ne,
}
_INDEXED = ("read_from_array", "shrink_rnn_memory", "write_to_array")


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
            node = make_node("from_host", [value], [value.again()], dtype=value.spec.dtype)
            conversions[value] = [node]
        return conversions[value][0].output

    for region in graph.regions():
        for position, node in enumerate(region):
            if node in functions and node.output in numbers:
                inputs, function = [list(node.reads())], functions[node]
                region[position] = make_node(
                    "on_host", inputs, node.outputs, node.source, function=function
                )
                continue
            node.inputs = [
                argument if _takes_number(node, slot) else mapped(argument, as_tensor)
                for slot, argument in zip(node.op.inputs, node.inputs)
            ]
            for carry in node.carries:
                if carry.result not in numbers:
                    carry.initial, carry.final = as_tensor(carry.initial), as_tensor(carry.final)
    graph.fetches = list(map(as_tensor, graph.fetches))
    graph.writes = {name: as_tensor(value) for name, value in graph.writes.items()}
    graph.insert_after(conversions)


def _on_host(node: Node) -> Callable[..., int] | None:
    """What a node does to plain numbers, if it could work on them."""
    outputs, attrs = list(values_in(node.outputs)), node.attrs
    dtype = outputs[0].spec.dtype if len(outputs) == 1 else None
    if dtype not in (VarType.INT64, VarType.BOOL):
        return None
    if node.type == "fill_constant" and not any(node.inputs):
        if attrs["dtype"] is not dtype or tuple(attrs["shape"]) != (1,):
            return None
        number = int(constant(attrs["value"], attrs["str_value"], dtype))
        return lambda: number if dtype is VarType.INT64 else bool(number)
    if node.type in ("assign", "increment") and node.inputs[0].spec.dtype is dtype:
        return int(attrs.get("step", 0)).__add__
    return (_COUNTS if dtype is VarType.INT64 else _CONDITIONS).get(node.type)


def _numbers(graph: Graph, candidates: list[Node]) -> set[Value]:
    """The values that come from nothing but constants, lengths and one another."""
    needs = {node.output: [] if node.type in _COUNTS else [*node.reads()] for node in candidates}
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


def _takes_number(node: Node, slot: Slot) -> bool:
    return bool(node.body) or (node.type in _INDEXED and slot.name == "I")
