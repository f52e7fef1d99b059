"""Which pointwise operators become one, and that nothing shows it but the time."""

import random

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle._src.fluid.framework.emit import emit
from paddle.fluid import layers
from refluid.compiler.fusions import pointwise
from refluid.compiler.optimize import Options, lowered_graph, optimize
from refluid.runtime import settings
from running import (
    assert_pass_changes_nothing,
    planned,
    planned_types,
    run,
    sequences,
    start,
    stored,
)

WIDTH = 20


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(pointwise, "_SMALLEST", 0)
    monkeypatch.setattr(pointwise, "_FUSED_CALL_COST", 0)


def lstm_cell(x, hidden, cell, cut):
    i, j, f, o = cut(layers.fc(layers.concat([x, hidden], 1), 4 * WIDTH))
    cell = cell * layers.sigmoid(f + 1.0) + layers.sigmoid(i) * layers.tanh(j)
    return layers.tanh(cell) * layers.sigmoid(o), cell


def by_split(gates):
    return layers.split(gates, 4, -1)


def by_slices(gates):
    return [layers.slice(gates, [1], [i * WIDTH], [(i + 1) * WIDTH]) for i in range(4)]


def trained(out):
    loss = layers.reduce_mean(layers.sin(out))
    fluid.optimizer.SGD(0.5).minimize(loss)
    return loss


@pytest.mark.parametrize("cut", [by_split, by_slices])
def test_a_cell_in_a_static_rnn_is_one_operator(cut):
    x, rnn = fluid.data("x", [5, 16, WIDTH]), layers.StaticRNN()
    zeros = layers.zeros([16, WIDTH], "float32")
    with rnn.step():
        memories = rnn.memory(init=zeros), rnn.memory(init=zeros)
        states = lstm_cell(rnn.step_input(x), *memories, cut)
        for memory, state in zip(memories, states):
            rnn.update_memory(memory, state)
        rnn.step_output(states[0])
    loss = trained(rnn())
    (loop,) = [node for node in planned([loss], ["x"]).nodes if node.body]
    types = [node.type for node in loop.body.nodes]
    assert types.count("pointwise") == 1
    assert not {"split", "slice", "sigmoid", "tanh", "scale", "elementwise_mul"} & set(types)
    assert_pass_changes_nothing("fuse_pointwise", [loss], {"x": sample(5, 16, WIDTH)})


def test_a_cell_in_a_dynamic_rnn():
    x, rnn = fluid.data("x", [None, WIDTH], lod_level=1), layers.DynamicRNN()
    with rnn.block():
        step = rnn.step_input(x)
        memories = rnn.memory(shape=[WIDTH]), rnn.memory(shape=[WIDTH])
        states = lstm_cell(step, *memories, by_split)
        for memory, state in zip(memories, states):
            rnn.update_memory(memory, state)
        rnn.output(states[0])
    loss = trained(layers.sequence_last_step(rnn()))
    assert "pointwise" in planned_types([loss], ["x"])
    feed = {"x": sequences(sample(9, WIDTH), [2, 6, 1])}
    assert_pass_changes_nothing("fuse_pointwise", [loss], feed)


def test_a_tiny_program_compiles_nothing():
    x = fluid.data("x", [None, 4])
    for _ in range(10):
        x = layers.tanh(x) * x
    assert "pointwise" not in planned_types([x], ["x"])


def test_what_depends_only_on_weights_stays_in_the_prelude(any_size):
    gain = layers.sigmoid(layers.create_parameter([3, WIDTH], "float32") * 2.0)
    graph = planned([layers.relu(fluid.data("x", [3, WIDTH]) * gain)], ["x"])
    assert "sigmoid" in [node.type for node in graph.prelude]


def test_each_output_keeps_the_lod_that_it_had(any_size):
    x, y = fluid.data("x", [None, 4], lod_level=1), fluid.data("y", [None, 2], lod_level=1)
    first = layers.sigmoid(layers.split(x, 2, 1)[1])
    fetches = [first, layers.exp(y) * first]
    assert planned_types(fetches, ["x", "y"]).count("pointwise") == 1
    feed = {"x": sequences(sample(3, 4), [1, 2]), "y": sequences(sample(3, 2), [3])}
    results = start().run(feed=feed, fetch_list=fetches, return_numpy=False)
    assert [each.recursive_sequence_lengths() for each in results] == [[[1, 2]], [[3]]]


@pytest.mark.parametrize(
    ("combine", "name", "rows"),
    [(lambda x, y: x - y, "elementwise_sub", 2), (lambda x, y: layers.sums([x, y]), "sum", 1)],
)
def test_an_error_names_the_operator_that_has_it(any_size, combine, name, rows):
    x, y = fluid.data("x", [None, 4]), fluid.data("y", [None, 4])
    out = layers.relu(combine(layers.tanh(x), y))
    assert "pointwise" in planned_types([out], ["x", "y"])
    with pytest.raises(fluid.core.EnforceNotMet, match=rf"(?s)operator {name}:.*tanh_0.tmp_0"):
        run(out, x=sample(3, 4), y=sample(rows, 4))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_clipping_and_decay(any_size, is_sparse):
    ids = fluid.data("ids", [None, 1], "int64")
    loss = layers.mean(layers.fc(layers.embedding(ids, [9, WIDTH], is_sparse=is_sparse), 3))
    clip, decay = fluid.clip.GradientClipByGlobalNorm(0.1), fluid.regularizer.L1Decay(0.1)
    fluid.optimizer.SGD(0.5, regularization=decay, grad_clip=clip).minimize(loss)
    assert "pointwise" in planned_types([loss], ["ids"])
    assert_pass_changes_nothing("fuse_pointwise", [loss], {"ids": np.int64([[1], [4], [1]])})


def test_a_second_backward_pass_uses_the_values_from_before_the_first_update(any_size):
    gain, bias = (layers.create_parameter([WIDTH], "float32") for _ in range(2))
    out = layers.tanh(layers.sigmoid(fluid.data("x", [3, WIDTH]) * gain + bias))
    losses = [layers.reduce_sum(out), layers.reduce_sum(layers.sin(out))]
    for loss in losses:
        fluid.optimizer.SGD(2.0).minimize(loss)
    assert_pass_changes_nothing("fuse_pointwise", losses, {"x": sample(3, WIDTH)})


def along(axis, x):
    return layers.elementwise_mul(x, layers.create_parameter([6], "float32"), axis=axis)


def stopped(x):
    x = layers.tanh(x)
    x.stop_gradient = True
    return x


def gated(x, y, axis):
    first, second = layers.split(layers.concat([x, y], axis), 2, axis)
    return first * layers.sigmoid(second)


LINKS = [
    lambda x, y: x + y,
    lambda x, y: layers.sigmoid(x) * y,
    lambda x, y: layers.elementwise_max(x, y * 0.5),
    lambda x, y: layers.sums([x, y, x]),
    lambda x, y: layers.relu(x + 0.05),
    lambda x, y: along(1, x),
    lambda x, y: along(2, x),
    lambda x, y: x * stopped(y),
    lambda x, y: x * layers.sigmoid(layers.reduce_mean(y, 1, keep_dim=True)),
    lambda x, y: layers.transpose(x, [0, 2, 1]) - y,
    lambda x, y: layers.softmax(x) + layers.tanh(x),
    lambda x, y: gated(x, y, 1),
    lambda x, y: gated(x, y, 2),
    lambda x, y: layers.sigmoid(layers.split(y, 6, 2)[1]) * x,
]


@pytest.mark.parametrize("seed", range(20))
def test_random_chains(any_size, seed):
    draw = random.Random(seed)
    results = [along(2, fluid.data("x", [None, 6, 6]))]
    for _ in range(6):
        results.append(draw.choice(LINKS)(results[-1], draw.choice(results)))
    fetches = [trained(results[-1]), draw.choice(results)]
    assert "pointwise" in planned_types(fetches, ["x"])
    feed = {"x": sample(draw.choice([1, 3]), 6, 6)}
    assert_pass_changes_nothing("fuse_pointwise", fetches, feed)


@pytest.mark.parametrize("without", [[], ["fuse_pointwise"]])
def test_chains_and_lone_operators_are_commands(any_size, without):
    x, ids = fluid.data("x", [None, 6, 6]), fluid.data("ids", [None, 1, 6], "int64")
    turned = layers.transpose(along(1, layers.relu(x)), [0, 2, 1])
    out = gated(layers.sums([turned, x]), layers.cast(ids, "float32") * 0.5 - x, 2)
    options = Options(disabled_passes=frozenset(without), verify=True)
    graph = lowered_graph(fluid.default_main_program().ir, ["x", "ids"], [out.name], options)
    assert [node.type for node in optimize(graph, options).nodes] == ["run_command_buffer"]
    feed = {"x": sample(3, 6, 6), "ids": np.arange(18).reshape(3, 1, 6)}
    with settings.changed(disabled_passes=frozenset(without)):
        start()
        found = run(out, **feed)
    turned = (feed["x"].clip(0) * stored("create_parameter_0.w_0")[:, None]).transpose(0, 2, 1)
    expected = (turned + feed["x"]) / (1 + np.exp(feed["x"] - feed["ids"] * 0.5))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("size", [1, 37, 1_000_003])
def test_a_global_norm_is_one_launch(size):
    x = fluid.data("x", [size])
    out = x / layers.sqrt(emit("squared_l2_norm", None, X=x))
    graph = lowered_graph(fluid.default_main_program().ir, ["x"], [out.name], Options())
    assert [node.type for node in optimize(graph, Options()).nodes] == ["run_command_buffer"]
    values = sample(size)
    np.testing.assert_allclose(
        run(out, x=values), values / np.linalg.norm(values.astype("float64")), 1e-6
    )
