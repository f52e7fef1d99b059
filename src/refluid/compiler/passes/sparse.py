"""Makes gradients row-sparse where that is quicker, and dense where an operator needs it."""

from collections import defaultdict
from dataclasses import replace

from refluid.compiler.graph import Graph, Node, Value, make_node, mapped, values_in
from refluid.core.shapes import product
from refluid.ir import VarType
from refluid.ops.autodiff.tape import backward, run_tape
from refluid.ops.optimizers.updates import sgd
from refluid.ops.state.storage import to_dense

_FEWEST_VALUES = 2**18


def sparsify_sgd_gradients(graph: Graph) -> None:
    """Act on `is_sparse` for a large table whose gradient only SGD reads: no other row moves."""
    readers: dict[Value, list[tuple[str, Node]]] = defaultdict(list)
    for node in graph.nodes:
        for slot, value in node.slot_inputs():
            readers[value].append((slot.name, node))
    uses = graph.use_counts()
    for tape in (node for node in graph.nodes if node.op is backward):
        for table, grad in zip(tape["Sources"], tape.outputs[0]):
            steps = [node for slot, node in readers[grad] if node.op is sgd and slot == "Grad"]
            if not steps or uses[grad] > 1 or product(table.spec.shape) < _FEWEST_VALUES:
                continue
            lookups = [
                node
                for slot, node in readers[table]
                if slot in ("W", "Weight") and "is_sparse" in node.attrs
            ]
            # Besides those, the backward operator and the step read it.
            if lookups and uses[table] == len(lookups) + 2 and steps[0]["Param"] is table:
                grad.spec = replace(grad.spec, kind=VarType.SELECTED_ROWS)
                for node in lookups:
                    node.attrs = {**node.attrs, "is_sparse": True}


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
