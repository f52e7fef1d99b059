"""Runs a recurrence and the frozen layers around it as one native pipeline."""

from collections import Counter

from refluid.compiler.graph import Body, Carry, Graph, Node, Value, make_node, opaque, values_in
from refluid.ir import VarType

_LOOKUPS = ("lookup_table", "lookup_table_v2")
_RECURRENCES = {"gru_layer": "gru_stage", "lstm_layer": "lstm_stage"}


def make_pipelines(graph: Graph) -> None:
    """The layers stay, in a branch for the batches that the pipeline declines.

    So large batches, other devices and every error take the usual way.
    """
    if any(node.updates or node.type == "check_shapes" for node in graph.walk()):
        return
    uses = graph.use_counts()
    stages = _stages(graph, uses)
    replacements: dict[Node, list[Node]] = {}
    for line in _lines(stages, uses):
        if any(node.type in _RECURRENCES for node in line):
            replacements |= {node: [] for node in line}
            replacements[line[-1]] = _piped(line, [stages[node] for node in line])
    graph.nodes[:] = [new for node in graph.nodes for new in replacements.get(node, [node])]


def _rows_read(node: Node) -> Value:
    return node.inputs[1 if node.type in _LOOKUPS else 0]


def _stages(graph: Graph, uses: Counter[Value]) -> dict[Node, Node]:
    """For each layer that can be a stage, the node that makes it one."""
    frozen = graph.constant_state()
    frozen.update(n.output for n in graph.nodes if n.type in ("pack_weight", "pack_gru_weight"))
    return {
        node: stage
        for node in graph.nodes
        if (stage := _stage(node))
        and frozen.issuperset(stage.reads())
        and not any(uses[value] for value in values_in(node.outputs[1:]))
    }


def _stage(node: Node) -> Node | None:
    def made(op_type: str, inputs: list, **attrs: object) -> Node:
        return make_node(op_type, inputs, [opaque(node.output.name)], node.source, **attrs)

    inputs, attrs = node.inputs, node.attrs
    if not node.outputs or not node.output:
        return None
    if node.type in _RECURRENCES:
        return made(_RECURRENCES[node.type], inputs[1:], settings=attrs["settings"])
    if node.type == "fc" and attrs["in_num_col_dims"] == 1:
        return made("fc_stage", inputs[1:], activation_type=attrs["activation_type"])
    if node.type == "crf_decoding" and not any(inputs[2:]):
        return made("viterbi_stage", inputs[1:2])
    if node.type in _LOOKUPS and inputs[1].spec.dtype is VarType.INT64:
        shape = () if node.type == "lookup_table_v2" and inputs[1].spec.rank == 1 else (1,)
        return made("lookup_stage", inputs[:1], id_shape=shape, padding_idx=attrs["padding_idx"])
    return None


def _lines(stages: dict[Node, Node], uses: Counter[Value]) -> list[list[Node]]:
    """The layers, in runs where each is all that reads the one before."""
    ending_in: dict[Value, list[Node]] = {}
    for node in stages:
        rows = _rows_read(node)
        joins = uses[rows] == 1 and node.type not in _LOOKUPS
        ending_in[node.output] = [*(ending_in.pop(rows, []) if joins else []), node]
    return list(ending_in.values())


def _piped(line: list[Node], stages: list[Node]) -> list[Node]:
    last = line[-1]
    result, pipeline = last.output, opaque("pipeline")
    join = make_node("join_stages", [[stage.output for stage in stages]], [pipeline], last.source)
    run = make_node("run_pipeline", [_rows_read(line[0]), pipeline], [result.again()], last.source)
    branch = make_node("if_declined", [run.output], [], last.source)
    last.outputs[0] = result.again()
    branch.body = Body(line, [Carry(run.output, result.again(), last.output, result)], False)
    return [*stages, join, run, branch]
