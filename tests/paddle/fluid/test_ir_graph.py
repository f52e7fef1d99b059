import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import core, layers
from paddle.fluid.framework import IrGraph
from running import run, start, store, stored

X = np.float32([[1, -2]])


def graph_and_finder():
    graph = IrGraph(core.Graph(fluid.default_main_program().desc))
    return graph, lambda name: min(
        (node for node in graph.all_nodes() if node.name() == name), key=lambda node: node.id()
    )


def add_scale(graph, source, target, factor):
    op = graph.create_op_node("scale", {"scale": factor}, {"X": source}, {"Out": target})
    graph.link_to(source, op)
    graph.link_to(op, target)


def test_an_inserted_operator_runs_and_leaves_the_program_and_clones_alone():
    out = layers.relu(fluid.data("x", [None, 2]))
    graph, find = graph_and_finder()
    clone, x = graph.clone(), find("x")
    negated = graph.create_var_node("negated", x.type(), x.shape(), x.dtype())
    add_scale(graph, x, negated, -1.0)
    graph.update_input_link(x, negated, find("relu"))
    assert [node.name() for node in graph.topology_sort()] == ["scale", "relu"]
    assert run(out.name, fluid.CompiledProgram(graph.graph), x=X).tolist() == [[0, 2]]
    for program in None, clone.to_program():
        assert run(out.name, program, x=X).tolist() == [[1, 0]]


def test_a_new_write_waits_for_the_readers_of_the_old_value():
    out = layers.fc(fluid.data("x", [None, 2]), 1, param_attr="w", bias_attr=False)
    start()
    store("w", [[1], [1]])
    graph, find = graph_and_finder()
    add_scale(graph, find("w"), graph.create_var_node_from_desc(find("w").var()), 3.0)
    assert run(out.name, graph.to_program(), x=X) == -1
    assert stored("w").tolist() == [[3], [3]]


def test_a_loop_survives_the_round_trip():
    x, count = fluid.data("x", [1, 2]), layers.fill_constant([1], "int64", 0)
    _, out = layers.while_loop(lambda i, _: i < 3, lambda i, y: [i + 1, y + x], [count, x * 1])
    assert run(out.name, graph_and_finder()[0].to_program(), x=X).tolist() == [[4, -8]]


def test_removing_nodes_and_finding_circles(tmp_path):
    hidden = layers.relu(fluid.data("x", [None, 2]))
    layers.tanh(layers.exp(hidden))
    graph, find = graph_and_finder()
    before = {
        op.name(): [n.name() for n in ops] for op, ops in graph.build_adjacency_list().items()
    }
    assert before == {"relu": [], "exp": ["relu"], "tanh": ["exp"]}
    assert (graph.graph_num(), graph.has_circle()) == (1, False)
    graph.draw(tmp_path, "net", find("exp"))
    assert (tmp_path / "net.dot").read_text().count("->") == 6

    control, exp = graph.create_control_dep_var(), find("exp")
    graph.link_to(find("tanh"), control)
    graph.link_to(control, exp)
    assert graph.has_circle()
    with pytest.raises(core.EnforceNotMet, match="circle"):
        graph.to_program()
    graph.safe_remove_nodes(exp)
    assert (graph.graph_num(), graph.has_circle()) == (2, False)
    with pytest.raises(AssertionError, match="not in this graph"):
        graph.link_to(control, exp)


def test_operators_note_their_name_scopes():
    x = fluid.data("x", [1])
    with fluid.name_scope("noted"):
        for _ in range(2):
            with fluid.name_scope("inner"):
                layers.relu(x)
    layers.relu(x)
    scopes = [op.attr("op_namescope") for op in fluid.default_main_program().global_block().ops]
    assert scopes == ["/noted/inner/", "/noted/inner_1/", "/"]
