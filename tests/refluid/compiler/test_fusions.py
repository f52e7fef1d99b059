import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.compiler import Options
from running import (
    assert_pass_changes_nothing,
    planned,
    planned_types,
    run,
    sequences,
    start,
    store,
    stored,
)

pytestmark = pytest.mark.usefixtures("device")

LENGTHS = [3, 0, 5, 1]


def trained(output, optimizer=None):
    loss = layers.mean(output * output)
    (optimizer or fluid.optimizer.SGD(0.1)).minimize(loss)
    return loss


@pytest.mark.parametrize("act", [None, "relu", "tanh", "sigmoid"])
def test_product_bias_and_activation_are_one_node(act):
    out = layers.fc(fluid.data("x", [None, 2, 5]), 3, num_flatten_dims=2, act=act)
    assert planned_types([out], ["x"]) == ["fc"]
    assert_pass_changes_nothing("fuse_linear", [trained(out)], {"x": sample(4, 2, 5)})


def test_a_fetched_value_is_not_fused_away():
    out = layers.fc(fluid.data("x", [None, 5]), 3, act="relu")
    assert planned_types([out, "fc_0.tmp_1"], ["x"]) == ["fc", "relu"]


def test_a_bias_along_the_rows_is_not_fused():
    product = layers.fc(fluid.data("x", [3, 5]), 3, bias_attr=False)
    out = layers.elementwise_add(product, fluid.data("y", [3]), axis=0)
    assert planned_types([out], ["x", "y"]) == ["fc", "elementwise_add"]


def recurrence(kind, x, reverse, size=4):
    if kind == "gru":
        return layers.dynamic_gru(layers.fc(x, 3 * size), size, is_reverse=reverse)
    return layers.dynamic_lstm(layers.fc(x, 4 * size), 4 * size, is_reverse=reverse)[0]


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize("second_size", [4, 6])
def test_both_directions_and_their_projections_are_one_node(kind, second_size):
    x = fluid.data("x", [None, 5], lod_level=1)
    out = layers.concat([recurrence(kind, x, False), recurrence(kind, x, True, second_size)], 1)
    assert planned_types([out], ["x"]) == [f"{kind}_layer"]
    feed = {"x": sequences(sample(9, 5), LENGTHS)}
    assert_pass_changes_nothing("fuse_recurrences", [out, trained(out)], feed)


def test_recurrences_over_different_inputs_stay_apart():
    x = fluid.data("x", [None, 5], lod_level=1)
    out = layers.concat([recurrence("gru", x, False), recurrence("gru", x * 2, True)], 1)
    assert planned_types([out], ["x"]).count("gru_layer") == 2


@pytest.mark.parametrize("name", ["pack_weights", "hoist_constants"])
def test_read_only_weights_are_packed_before_the_run(name):
    out = recurrence("gru", layers.fc(fluid.data("x", [None, 80], lod_level=1), 300), False)
    prelude = {node.type for node in planned([out], ["x"]).prelude}
    assert prelude == {"prepack"}
    assert_pass_changes_nothing(name, [out], {"x": sequences(sample(9, 80), LENGTHS)})


def test_packed_weights_follow_a_set_and_a_training_step():
    out = layers.fc(fluid.data("x", [None, 200]), 100, bias_attr=False, param_attr="w")
    test, x = fluid.default_main_program().clone(for_test=True), sample(64, 200)
    loss = trained(out)
    start()
    for change in (lambda: None, lambda: store("w", sample(200, 100)), lambda: run(loss, x=x)):
        change()
        np.testing.assert_allclose(run(out, test, x=x), x @ stored("w"), atol=1e-4)


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: fluid.optimizer.SGD(0.1),
        lambda: fluid.optimizer.Momentum(0.1, 0.9, use_nesterov=True),
        lambda: fluid.optimizer.Adagrad(0.1),
        lambda: fluid.optimizer.Adam(0.1),
    ],
)
def test_dense_and_sparse_updates_with_their_own_rates_are_one_node(optimizer):
    rows = layers.embedding(fluid.data("ids", [None, 1], "int64"), [6, 4], is_sparse=True)
    loss = trained(layers.fc(rows, 2, bias_attr=fluid.ParamAttr(learning_rate=2.0)), optimizer())
    assert [node.type for node in planned([loss], ["ids"]).nodes if node.updates] == ["update_all"]
    assert_pass_changes_nothing("merge_updates", [loss], {"ids": np.int64([[1], [4], [1]])})


def test_an_unknown_pass_is_refused():
    with pytest.raises(ValueError, match="Did you mean 'fuse_linear'"):
        Options(disabled_passes=frozenset(["fuse_liner"]))


@pytest.mark.parametrize("separate", [False, True])
def test_a_softmax_that_only_a_loss_reads_is_part_of_it(separate):
    logits, label = layers.fc(fluid.data("x", [None, 5]), 3), fluid.data("y", [None, 1], "int64")
    if separate:
        loss = layers.cross_entropy(layers.softmax(logits), label, ignore_index=1)
    else:
        loss = layers.softmax_with_cross_entropy(logits, label, ignore_index=1)
    assert planned_types([loss], ["x", "y"]) == ["fc", "softmax_loss"]
    feed = {"x": sample(3, 5), "y": np.int64([[2], [1], [0]])}
    assert_pass_changes_nothing("fuse_softmax_loss", [loss, trained(loss)], feed)


@pytest.mark.parametrize(
    ("size", "act", "bias"), [(3, "tanh", None), (4, "relu", False), (1, None, None)]
)
def test_a_convolution_and_its_max_pooling_are_one_node(size, act, bias, monkeypatch):
    # Filters this small would otherwise be unfolded in training.
    monkeypatch.setattr("refluid.compiler.passes.unfolding._MOST_WEIGHTS", 0)
    x = layers.fc(fluid.data("x", [None, 5], lod_level=1), 4)
    convolved = layers.sequence_conv(x, 6, size, act=act, bias_attr=bias)
    out = layers.sequence_pool(convolved, "max", pad_value=7.0)
    assert planned_types([out], ["x"], ["unfold_sequence_convs"]) == ["fc", "sequence_conv_max"]
    feed = {"x": sequences(sample(9, 5), LENGTHS)}
    assert_pass_changes_nothing("fuse_max_pooling", [out, trained(out)], feed)


@pytest.mark.parametrize("form", ["expand", "expand_as", "expand sequences", "broadcast"])
def test_attention_is_three_nodes(form):
    values = fluid.data("x", [None, 5], lod_level=1)
    keys = layers.fc(values, 4)
    queries = layers.fc(layers.sequence_pool(values, "sum"), 1 if form == "broadcast" else 4)
    if form == "expand sequences":
        queries = layers.lod_reset(queries, target_lod=[0, 1, 2, 3, 4])
    if form == "expand_as":
        terms = layers.sequence_expand_as(queries, keys), keys
    else:
        terms = keys, layers.sequence_expand(queries, keys)
    shares = layers.sequence_softmax(layers.fc(layers.elementwise_add(*terms, act="tanh"), 1))
    if form == "expand":
        shares = layers.reshape(shares, [-1])
    out = layers.sequence_pool(layers.elementwise_mul(values, shares, axis=0), "sum")
    types = [each for each in planned_types([out], ["x"]) if each != "reshape2"]
    assert types[-3:] == ["additive_scores", "sequence_softmax", "weighted_sums"]
    feed = {"x": sequences(sample(9, 5), LENGTHS)}
    # The softmax takes out the bias of the scores.
    assert_pass_changes_nothing("fuse_attention", [out, trained(out)], feed, zero_grad=["fc_2.b_0"])


def test_attention_scores_without_a_softmax_train_their_bias():
    keys = layers.fc(fluid.data("x", [None, 5], lod_level=1), 4)
    queries = layers.sequence_expand(layers.sequence_pool(keys, "average"), keys)
    out = layers.fc(layers.elementwise_add(keys, queries, act="tanh"), 1)
    assert "additive_scores" in planned_types([out], ["x"])
    feed = {"x": sequences(sample(9, 5), LENGTHS)}
    assert_pass_changes_nothing("fuse_attention", [out, trained(out)], feed)
