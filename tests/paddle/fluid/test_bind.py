"""Layers reach the current interpreter through `bind`."""

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.core.interpreter import bind, interpreting
from refluid.ops import lookup


def test_bind_appends_to_the_program_and_names_like_a_layer():
    x = fluid.data("x", [None, 3])
    out = bind(lookup("scale"), x, scale=2.0)
    assert (out.name, out.shape, out.op.attr("scale")) == ("scale_0.tmp_0", (-1, 3), 2.0)
    assert layers.scale(x).name == "scale_1.tmp_0"


def test_another_interpreter_gets_every_operator_and_no_name_is_drawn():
    x, seen = fluid.data("x", [2, 3]), []

    def record(op, values, attrs, out, name):
        seen.append(op.name)
        return x

    with interpreting(record):
        layers.relu(x)
        layers.elementwise_add(x, x, act="tanh")
        _ = (x * 2)[0]
        fluid.regularizer.L2Decay(0.1)(x, x, x.block)
    assert seen == ["relu", "elementwise_add", "tanh", "scale", "slice", "scale"]
    assert not x.block.ops
    assert not fluid.unique_name.generator.ids
