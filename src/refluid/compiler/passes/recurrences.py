"""Gives recurrent layers the forms that a CPU trains and serves fastest."""

from dataclasses import replace
from typing import Any

from refluid.compiler.autodiff.tape import taped_values
from refluid.compiler.builder import building
from refluid.compiler.graph import Graph, Node, Origin, Value, values_in
from refluid.compiler.inference import infer_node
from refluid.compiler.passes.command_buffers import command_rule
from refluid.core.interpreter import bind
from refluid.ir import VarType
from refluid.ops.math.basic import scale
from refluid.ops.nn.embedding import lookup_table, unique_ids
from refluid.ops.rnn.layer_forms import (
    by_slot,
    embedded_rnn_layer,
    project_table,
    rnn_layer_forward,
)
from refluid.ops.rnn.recurrent import gru_layer, lstm_layer
from refluid.ops.state.storage import with_lod_of
from refluid.ops.tensor.indexing import gather
from refluid.ops.tensor.selected_rows import get_tensor_from_selected_rows, merge_selected_rows

_MOST_PROJECTED = 2**25  # values in the tables of one layer
_NARROWEST = 64  # A narrower embedding is quicker to project than its gradients are to sum.


def keep_gates(graph: Graph) -> None:
    """A layer in training gives its gates too, which its `vjp` rule needs."""
    layers = _native_layers(graph)
    taped = taped_values(graph) if layers else set()
    for node in layers:
        x, tensors = node["X"], _tensors(node)
        if wanted := tuple(index for index, value in enumerate([x, *tensors]) if value in taped):
            with building([]) as made:
                bind(rnn_layer_forward, x, x, tensors, wanted=wanted, **_attributes(node))
            made[0].origin = Origin(made[0].reads(), [replace(node)])
            _become(node, made[0])


def project_unique_ids(graph: Graph) -> None:
    """Such a layer projects each embedding of a batch once, however often its word comes."""
    layers = [node for node in graph.nodes if node.op is rnn_layer_forward]
    if not layers or _shows_repeated_rows(graph):
        return
    uses, numberings = graph.use_counts(), {}
    lookups = {node.output: node for node in graph.nodes if node.op is lookup_table}
    for node in layers:
        x, settings = node["X"], node.attrs["settings"]
        lookup, weights = lookups.get(x), by_slot(node["Tensors"], settings)[-2]
        if not (lookup and uses[x] == 2 and all(weights) and x.spec.rank == 2):
            continue
        ids = lookup["Ids"]
        if (
            ids.spec.dtype is VarType.INT64
            and ids.spec.shape[1] == 1
            and x.spec.shape[1] >= _NARROWEST
        ):
            with building([], lookup.source) as numberings[lookup]:
                lookup["Ids"], node["Sequences"] = bind(unique_ids, ids)
            infer_node(lookup)
            node.origin = _origin_by_index(node)
    graph.nodes[:] = [new for node in graph.nodes for new in [*numberings.get(node, ()), node]]


def _origin_by_index(node: Node) -> Origin:
    """An error shows the layer's input with a row for each word again."""
    assert node.origin
    (layer,), index = node.origin.nodes, node["Sequences"]
    unique = node["X"].again()
    with building([], node.source) as made:
        bind(with_lod_of, bind(gather, unique, index), index)
    made[-1].outputs = [layer["X"]]
    return Origin([unique, index, *node.origin.reads[2:]], [*made, layer])


def _shows_repeated_rows(graph: Graph) -> bool:
    """Whether it could tell a sparse gradient with a row for each word from one for each id."""
    merged = {node.output for node in graph.walk() if node.op is merge_selected_rows}
    shown = [*graph.writes.values()] + [
        node["X"]
        for node in graph.walk()
        if node.op is get_tensor_from_selected_rows or (node.op is scale and node.attrs["bias"])
    ]
    return any(each.spec.kind is VarType.SELECTED_ROWS and each not in merged for each in shown)


def project_tables(graph: Graph) -> None:
    """Multiply an embedding table once by the input weights of the layer that reads it."""
    if not (layers := _native_layers(graph)):
        return
    constant, uses = graph.constant_state(), graph.use_counts()
    lookups = {node.output: node for node in graph.nodes if node.op is lookup_table}
    additions: dict[Value, list[Node]] = {}
    for node in layers:
        lookup, weights, biases = lookups.get(node["X"]), node["InputWeight"], node["InputBias"]
        if not lookup or uses[node["X"]] > 1 or lookup.attrs["skip_minus_one"] or not all(weights):
            continue
        table, ids, padding = lookup["W"], lookup["Ids"], lookup.attrs["padding_idx"]
        values = table.spec.shape[0] * sum(weight.spec.shape[1] for weight in weights)
        fixed = constant.issuperset(values_in([table, weights, biases]))
        if not (fixed and ids.spec.rank == 2 and 0 < values <= _MOST_PROJECTED):
            continue
        with building([], node.source) as made:
            projected = [
                bind(project_table, table, weight, bias, padding_idx=padding)
                for weight, bias in zip(weights, biases)
            ]
            inputs = table, ids, _tensors(node), projected
            bind(embedded_rnn_layer, *inputs, padding_idx=padding, **_attributes(node))
        if command_rule(made[-1], set(), set()):
            # The operators that it stands for name what is wrong with its inputs.
            made[-1].origin = Origin(list(made[-1].reads()), [lookup, replace(node)])
            additions[node["X"]] = made[:-1]
            _become(node, made[-1])
    graph.insert_after(additions)


def _native_layers(graph: Graph) -> list[Node]:
    layers = (node for node in graph.nodes if node.op in (gru_layer, lstm_layer))
    return [node for node in layers if command_rule(node, set(), set())]


def _tensors(layer: Node) -> list[Value | None]:
    return [value for slot in layer.inputs[1:] for value in slot]


def _attributes(layer: Node) -> dict[str, Any]:
    return {"layer": layer.op, "settings": layer.attrs["settings"]}


def _become(layer: Node, other: Node) -> None:
    states = [old or new for old, new in zip(layer.outputs, other.outputs[0])]
    layer.op, layer.inputs, layer.attrs = other.op, other.inputs, other.attrs
    layer.outputs, layer.origin = [states, *other.outputs[1:]], other.origin
