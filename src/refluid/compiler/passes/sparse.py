"""Keeps row-sparse gradients from operators that cannot take them."""

from refluid.compiler.graph import Graph, Node, Value, make_node, mapped, values_in
from refluid.ir import VarType
from refluid.ops.autodiff.tape import run_tape
from refluid.ops.state.storage import to_dense


def densify_where_needed(graph: Graph) -> None:
    """Give a dense copy to each reader that is not declared to take SparseRows."""
    given = (*graph.state.values(), *graph.feeds.values())
    sparse = {value for value in given if value.spec.kind is VarType.SELECTED_ROWS}
    conversions: dict[Value, list[Node]] = {}

    def dense(value: Value) -> Value:
        if value not in sparse:
            return value
        if value not in conversions:
            conversions[value] = [make_node(to_dense, [value], [value.again()])]
        return conversions[value][0].output

    for node in graph.walk():
        slots = zip(node.op.inputs, node.inputs)
        node.inputs = [each if slot.sparse else mapped(each, dense) for slot, each in slots]
        if node.op is run_tape:
            sparse.update(grad for grad, rows in zip(node.outputs[0], node.attrs["sparse"]) if rows)
            continue
        outputs = values_in(
            each for slot, each in zip(node.op.outputs, node.outputs) if slot.sparse
        )
        passed_on = not sparse.isdisjoint(values_in(node.inputs))
        sparse.update(v for v in outputs if passed_on or v.spec.kind is VarType.SELECTED_ROWS)
    for node in graph.walk():
        for carry in node.carries:
            carry.initial, carry.final = dense(carry.initial), dense(carry.final)
    graph.insert_after(conversions)
