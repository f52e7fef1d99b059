"""The verifier notices each kind of fault that a pass could leave."""

import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.compiler.verify import InvalidGraph, verify
from refluid.ir import VarType
from refluid.ops import REGISTRY
from running import planned


def retyped(change):
    def damage(graph):
        graph.fetches[0].spec = change(graph.fetches[0].spec)

    return damage


def leak(graph):
    graph.fetches.append(next(node for node in graph.nodes if node.body).body.nodes[0].output)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda graph: graph.nodes.reverse(), "has not been written"),
        (leak, "has not been written"),
        (lambda graph: graph.nodes.append(graph.nodes[-1]), "written twice"),
        (retyped(lambda spec: spec.with_shape(spec.shape[0], 4)), r"fc: gives float32\[-1, 3\]"),
        (retyped(lambda spec: spec.with_dtype(VarType.FP64)), "fc: gives float32"),
        (retyped(lambda spec: spec.with_shape(-1, 3)), "without a symbol"),
        (lambda graph: graph.nodes[-1].__setitem__("W", None), "W is empty"),
        (lambda graph: graph.nodes[-1].attrs.clear(), "attributes"),
    ],
)
def test_a_damaged_graph_is_refused(damage, fault):
    x = fluid.data("x", [None, 2])
    out = layers.fc(layers.cond(layers.mean(x) > 0, lambda: layers.tanh(x), lambda: x), 3)
    graph = planned([out], ["x"])
    damage(graph)
    with pytest.raises(InvalidGraph, match=fault):
        verify(graph)


def test_every_operator_that_reaches_a_graph_has_a_shape_rule():
    lowered_to_others = {"load", "load_combine", "py_func", "recurrent"}
    assert {
        name for name, op in REGISTRY.items() if op.outputs and not op.infer
    } == lowered_to_others
