import math

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.compiler import PASS_NAMES
from refluid.runtime import settings
from running import assert_pass_changes_nothing, planned, run, start, store, stored

pytestmark = pytest.mark.usefixtures("device")

LATE = ["make_command_buffers", "fuse_pointwise"]
X = {"x": sample(3, 5, 8)}


def nodes(fetches, feed):
    return list(planned(fetches, feed, without=PASS_NAMES.intersection(LATE)).walk())


def types(fetches, feed):
    return [node.type for node in nodes(fetches, feed)]


def dense(x, size=8, act=None):
    return layers.fc(x, size, num_flatten_dims=2, act=act)


def heads(x):
    return layers.transpose(layers.reshape(dense(x), [0, 0, 2, 4]), [0, 2, 1, 3])


def merged(x):
    return layers.reshape(layers.transpose(x, [0, 2, 1, 3]), [0, 0, 8])


def number(value):
    return layers.fill_constant([1], "float32", value)


def trained(output):
    loss = layers.mean(layers.sin(output))
    fluid.optimizer.SGD(0.5).minimize(loss)
    return loss


def check(name, out, feed=X):
    """In inference, and then in training."""
    assert_pass_changes_nothing(name, [out], feed)
    assert_pass_changes_nothing(name, [trained(out)], feed, zero_grad=True)


def flat_softmax(scores):
    return layers.reshape(layers.reshape(scores, [-1, 5], act="softmax"), [-1, 2, 5, 5])


def scores_of(q, k, **options):
    return layers.matmul(q, k, transpose_y=True, **options)


WEIGHTS = {
    "alpha": lambda q, k, bias: layers.softmax(scores_of(q, k, alpha=0.5)),
    "scaled queries": lambda q, k, bias: layers.softmax(scores_of(layers.scale(q, 0.5), k) + bias),
    "scaled scores": lambda q, k, bias: layers.softmax(bias + scores_of(q, k) * 0.5),
    "quotient": lambda q, k, bias: layers.softmax(scores_of(q, k) / number(2) + bias),
    "transposed keys": lambda q, k, bias: layers.softmax(
        layers.matmul(q, layers.transpose(k, [0, 1, 3, 2]))
    ),
    "flat softmax": lambda q, k, bias: flat_softmax(scores_of(q, k) + bias),
    "dropout in testing": lambda q, k, bias: layers.dropout(
        layers.softmax(scores_of(q, k)), 0.3, is_test=True
    ),
    "seeded dropout": lambda q, k, bias: layers.dropout(
        layers.softmax(scores_of(q, k) + bias), 0.3, seed=3
    ),
}


@pytest.mark.parametrize("spelling", WEIGHTS)
def test_attention_is_one_node(spelling):
    x, bias = fluid.data("x", [None, 5, 8]), fluid.data("bias", [None, 1, 1, 5])
    out = merged(layers.matmul(WEIGHTS[spelling](heads(x), heads(x), bias), heads(x)))
    feed = X | {"bias": sample(3, 1, 1, 5)}
    found = types([out], feed)
    assert "attention" in found and {"matmul", "softmax", "scale", "dropout"}.isdisjoint(found)
    check("fuse_dot_product_attention", out, feed)


def test_a_single_head_is_fused_unless_its_bias_learns():
    x, bias = fluid.data("x", [None, 5, 8]), layers.create_parameter([5, 5], "float32")
    out = layers.matmul(layers.softmax(scores_of(dense(x), x) + bias), x)
    assert "attention" in types([out], X)
    assert_pass_changes_nothing("fuse_dot_product_attention", [out], X)
    assert "attention" not in types([trained(out)], X)


def test_other_softmaxes_stay_apart_and_run_as_commands():
    x = fluid.data("x", [None, 5, 8])
    down = layers.matmul(layers.softmax(scores_of(heads(x), heads(x)), axis=2), heads(x))
    fetched = layers.softmax(scores_of(heads(x), heads(x), alpha=0.3))
    outs = [down, fetched, layers.matmul(fetched, heads(x), transpose_x=True)]
    assert "attention" not in types(outs, X)
    assert_pass_changes_nothing("make_command_buffers", outs, X)


@pytest.mark.parametrize("draws_between", [False, True])
def test_training_draws_the_same_masks(draws_between):
    x = fluid.data("x", [None, 40, 8])
    weights = layers.softmax(scores_of(heads(x), heads(x)))
    weights = layers.dropout(weights, 0.3, dropout_implementation="upscale_in_train")
    values = layers.dropout(heads(x), 0.5) if draws_between else heads(x)
    loss = trained(layers.dropout(layers.matmul(weights, values), 0.2))
    assert ("attention" in types([loss], X)) != draws_between
    start()
    initial = {p.name: stored(p.name) for p in fluid.default_main_program().all_parameters()}

    def steps(*disabled):
        for name, value in initial.items():
            store(name, value)
        torch.manual_seed(1)
        with settings.changed(disabled_passes=frozenset(disabled)):
            return [run(loss, x=sample(3, 40, 8)) for _ in range(3)]

    np.testing.assert_allclose(steps(), steps("fuse_dot_product_attention"), atol=1e-6)


def like(x, value):
    return layers.fill_constant_batch_size_like(x, [-1, 5, 8], "float32", value)


ROOT = math.sqrt(2 / math.pi)
GELUS = {
    "operator": ("gelu", layers.gelu),
    "erf": ("gelu", lambda x: x * 0.5 * (1.0 + layers.erf(x / math.sqrt(2)))),
    "erf of 2019": (
        "gelu",
        lambda x: x * (like(x, 0.5) * (layers.erf(x / number(1.41421356)) + like(x, 1))),
    ),
    "tanh": (
        "gelu_tanh",
        lambda x: x * (0.5 * (1.0 + layers.tanh(ROOT * (x + 0.044715 * layers.pow(x, 3))))),
    ),
    "factored": (
        "gelu_tanh",
        lambda x: 0.5 * x * (1 + layers.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x))),
    ),
    "another constant": ("", lambda x: x * 0.5 * (1.0 + layers.erf(x * 0.7))),
    "two inputs": ("", lambda x: layers.relu(x) * 0.5 * (1.0 + layers.erf(x / math.sqrt(2)))),
}


@pytest.mark.parametrize("spelling", GELUS)
def test_gelu_joins_its_matmul(spelling):
    activation, function = GELUS[spelling]
    out = function(dense(fluid.data("x", [None, 5, 8])))
    found = nodes([out], X)
    assert (found[0].attrs["activation_type"], len(found) == 1) == (activation, bool(activation))
    check("fuse_gelu", out)


def spelt_norm(x, divides, dim=2):
    centered = layers.elementwise_sub(x, layers.reduce_mean(x, dim, keep_dim=True), axis=0)
    variance = layers.reduce_mean(layers.square(centered), dim, keep_dim=True)
    if divides:
        normal = centered / layers.sqrt(variance + number(0.01))
    else:
        normal = layers.elementwise_mul(centered, layers.rsqrt(variance + 0.01), axis=0)
    scale, bias = (layers.create_parameter([8], "float32") for _ in range(2))
    return normal * scale + bias


@pytest.mark.parametrize("divides", [False, True])
@pytest.mark.parametrize("name", ["fuse_layer_norms", "fuse_residuals"])
def test_a_sum_and_a_spelt_out_norm_are_one_node(divides, name):
    x = fluid.data("x", [None, 5, 8])
    out = spelt_norm(x + dense(x), divides)
    assert types([out], X) == ["fc", "add_layer_norm"]
    check(name, out)


def test_a_norm_along_another_axis_stays():
    assert "layer_norm" not in types([spelt_norm(fluid.data("x", [None, 5, 8]), False, 1)], X)


@pytest.mark.parametrize("how", ["upscale_in_train", "downgrade_in_infer"])
def test_a_dropout_in_testing_is_a_scale_or_nothing(how):
    x = dense(fluid.data("x", [None, 5, 8]))
    out = layers.dropout(x, 0.25, is_test=True, dropout_implementation=how)
    assert types([out], X) == ["fc", *["scale"] * (how == "downgrade_in_infer")]
    check("simplify_dropouts", out)


def encoder(pre_norm, act="gelu"):
    def norm(x, wanted):
        return layers.layer_norm(x, begin_norm_axis=2) if wanted else x

    x, bias = fluid.data("x", [None, None, 8]), fluid.data("bias", [None, 2, None, None])
    y = norm(x, pre_norm)
    mixed = layers.matmul(layers.softmax(scores_of(heads(y), heads(y)) + bias), heads(y))
    x = norm(x + dense(merged(mixed)), not pre_norm)
    x = norm(x + dense(dense(norm(x, pre_norm), 16, act)), not pre_norm)
    return x, X | {"bias": sample(3, 2, 5, 5)}


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize(
    ("take", "whole"),
    [(lambda x: x[:, 0], 2), (lambda x: x[:, -1], 2), (lambda x: x[:, 1:3], 3)],
)
def test_only_keys_and_values_are_computed_for_unread_tokens(pre_norm, take, whole):
    x, feed = encoder(pre_norm)
    out = take(x)
    found = nodes([out], feed)
    length = next(node for node in found if node.type == "attention")["K"].spec.shape[2]
    assert sum(n.type == "fc" and n.output.spec.shape[1] is length for n in found) == whole
    check("skip_unread_rows", out, feed)


def test_tokens_that_something_else_reads_are_computed():
    x, feed = encoder(False)
    outs = [x[:, 0], x[:, 1]]
    assert types(outs, feed).count("slice") == 2
    assert_pass_changes_nothing("make_command_buffers", outs, feed)


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize("name", ["expand_vjps", "make_command_buffers"])
def test_a_layer_trains_without_the_tape(pre_norm, name):
    x, feed = encoder(pre_norm, "relu")
    loss = layers.mean(layers.tanh(dense(x)))
    fluid.optimizer.SGD(0.5).minimize(loss)
    found = types([loss], feed)
    assert pre_norm or ("attention_backward" in found and "run_tape" not in found)
    assert_pass_changes_nothing(name, [loss], feed, zero_grad=True)
