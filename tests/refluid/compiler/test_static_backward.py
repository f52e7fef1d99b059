"""Each vjp rule against the tape, which differentiates the references."""

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.compiler import PASS_NAMES
from refluid.core.dispatch import reference_mode
from refluid.errors import EnforceNotMet
from refluid.runtime import settings
from running import (
    PLACE,
    assert_pass_changes_nothing,
    planned_types,
    run,
    sequences,
    start,
    stored,
)

LABELS = np.array([[2], [0], [3], [1], [3]])


def _label():
    return layers.assign(LABELS.astype("int32")).astype("int64")


def _matmul(transpose_x, transpose_y):
    return lambda x, y: layers.matmul(x, y, transpose_x, transpose_y, alpha=0.5)


def _lookups(table):
    ids = _label()
    table.persistable = True
    helper = fluid.layer_helper.LayerHelper("lookups")
    outs = []
    for op, attrs in ("lookup_table", {"padding_idx": 3}), ("lookup_table_v2", {}):
        outs.append(helper.create_variable_for_type_inference(table.dtype))
        helper.append_op(op, {"W": table, "Ids": ids}, {"Out": outs[-1]}, attrs)
    return layers.concat([outs[0], layers.reshape(outs[1], [5, 3])], 1)


def _custom_tree(x):
    paths = np.array([[0, 1, 3], [0, 2, -1], [-1, 1, 1], [4, -1, 2], [0, 1, 1]], "int32")
    table, code = (layers.assign(each).astype("int64") for each in (paths, paths % 3))
    options = {"path_table": table, "path_code": code, "is_custom": True, "bias_attr": False}
    return layers.hsigmoid(x, _label(), 5, **options)


# A function, and the shapes of its inputs.
RULES = {
    **{
        f"fc {act}": (lambda x, act=act: layers.fc(x, 19, act=act), (5, 3))
        for act in (None, "relu", "tanh", "sigmoid")
    },
    "fc of many axes": (lambda x: layers.fc(x, 4, 2), (2, 3, 5, 2)),
    "fc without a bias": (lambda x: layers.fc(x, 1, bias_attr=False), (300, 2, 33)),
    "a vector times a matrix": (layers.matmul, (3,), (3, 4)),
    "matmul": (_matmul(False, False), (2, 3, 4, 5), (2, 3, 5, 6)),
    "matmul x": (_matmul(True, False), (3, 5, 4), (3, 5, 6)),
    "matmul y": (_matmul(False, True), (4, 5), (6, 5)),
    "matmul x y": (_matmul(True, True), (2, 3, 5, 4), (2, 3, 6, 5)),
    "a batch times a matrix": (_matmul(False, True), (2, 4, 5), (6, 5)),
    "mean": (layers.mean, (70, 99)),
    "sum of the middle": (lambda x: layers.reduce_sum(x, [1, 2]), (2, 3, 4, 5)),
    "mean of the ends": (lambda x: layers.reduce_mean(x, [0, -1], keep_dim=True), (2, 3, 4)),
    "mean of rows": (lambda x: layers.reduce_mean(x, 0), (600, 70)),
    "reshapes": (lambda x: layers.unsqueeze(layers.reshape(x, [0, -1]), [1]), (2, 3, 4)),
    "transpose": (lambda x: layers.transpose(x, [2, 0, 1]), (2, 3, 4)),
    "concat": (lambda x, y: layers.concat([x, y, x], -1), (2, 3), (2, 4)),
    "stack": (lambda x, y: layers.stack([x, y], 1), (2, 3), (2, 3)),
    "a part of a split": (lambda x: layers.split(x, [1, 3, 2], 1)[1], (2, 6)),
    "softmax": (lambda x: layers.softmax(x, axis=1), (2, 3, 4)),
    "cross entropy": (lambda x: layers.cross_entropy(x, _label(), ignore_index=3), (5, 4)),
    "softmax loss": (
        lambda x: layers.softmax_with_cross_entropy(x, _label(), ignore_index=3),
        (5, 3300),
    ),
    "softmax and its loss": (
        lambda x: layers.concat(
            layers.softmax_with_cross_entropy(x, _label(), return_softmax=True), 1
        ),
        (5, 4),
    ),
    "cosines": (layers.cos_sim, (5, 2, 3), (5, 2, 3)),
    "cosines to one row": (layers.cos_sim, (5, 4), (1, 4)),
    "hsigmoid": (lambda x: layers.hsigmoid(x, _label(), 5), (5, 37)),
    "hsigmoid of a custom tree": (_custom_tree, (5, 3)),
    "lookups": (_lookups, (4, 3)),
}


def gradients_of(function, shapes, dtype):
    inputs = [fluid.data(f"x{i}", shape, dtype) for i, shape in enumerate(shapes)]
    for each in inputs:
        each.stop_gradient = False
    # A layer on top weights each output differently. A saturated tanh would magnify rounding.
    row, small = layers.reshape(function(*inputs), [1, -1]), fluid.initializer.Uniform(-0.04, 0.04)
    loss = layers.mean(layers.fc(row, 3, param_attr=small, act="tanh"))
    sources = [*inputs, *fluid.default_main_program().all_parameters()]
    rng = np.random.default_rng(0)
    feed = {x.name: rng.uniform(0.1, 1, x.shape).astype(dtype) for x in inputs}
    return fluid.gradients(loss, sources), feed


def assert_as_the_tape(grads, feed):
    start()
    ours = fluid.Executor(PLACE).run(None, feed, grads, return_numpy=False)
    with reference_mode(), settings.changed(disabled_passes=PASS_NAMES):
        taped = fluid.Executor(PLACE).run(None, feed, grads, return_numpy=False)
    for one, other in zip(ours, taped, strict=True):
        expected = np.array(other)
        assert one.lod() == other.lod() and expected.any()
        np.testing.assert_allclose(one, expected, 1e-4, 2e-5 * abs(expected).max(), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", RULES)
def test_a_rule_gives_the_tapes_gradient(name, dtype, device):
    function, *shapes = RULES[name]
    grads, feed = gradients_of(function, shapes, dtype)
    assert "run_tape" not in planned_types(grads, feed)
    assert_as_the_tape(grads, feed)


def test_the_tape_takes_over_where_the_rules_end(device):
    def network(x):
        shared = fluid.ParamAttr("shared")
        below = layers.fc(x, 4, param_attr=shared)
        return layers.fc(layers.concat([layers.cumsum(below), below], 0), 4, param_attr=shared)

    grads, feed = gradients_of(network, [(5, 4)], "float32")
    assert {"run_tape", "linear"} <= set(planned_types(grads, feed))
    assert_as_the_tape(grads, feed)


@pytest.mark.parametrize("below", [layers.assign, layers.cumsum])
def test_a_source_in_the_middle_keeps_its_lod_and_passes_its_gradient_on(below):
    x = fluid.data("x", [None, 3], lod_level=1)
    x.stop_gradient = False
    hidden = layers.fc(below(x), 4)
    grads = fluid.gradients(layers.fc(hidden, 2, act="tanh"), [hidden, x])
    assert_as_the_tape(grads, {"x": sequences(sample(5, 3), [2, 3])})


def classifier(sparse=False):
    ids, label = (fluid.data(name, [None, 1], "int64") for name in ("ids", "label"))
    hidden = layers.fc(layers.embedding(ids, [9, 6], is_sparse=sparse), 20, act="relu")
    return layers.mean(layers.softmax_with_cross_entropy(layers.fc(hidden, 4), label))


OPTIMIZERS = {
    "sgd": lambda: fluid.optimizer.SGD(0.1),
    "momentum": lambda: fluid.optimizer.Momentum(0.1, 0.9, use_nesterov=True),
    "adagrad": lambda: fluid.optimizer.Adagrad(0.1),
    "adam": lambda: fluid.optimizer.Adam(0.01),
    "rmsprop": lambda: fluid.optimizer.RMSProp(0.01),
}


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", ["expand_vjps", "make_command_buffers"])
def test_training_is_the_same_without_a_pass(name, optimizer, sparse):
    loss = classifier(sparse)
    OPTIMIZERS[optimizer]().minimize(loss)
    assert_pass_changes_nothing(name, [loss], {"ids": LABELS * 2, "label": LABELS}, steps=3)


@pytest.mark.parametrize("fetched", [True, False])
@pytest.mark.parametrize("bad", [-1, 4])
def test_a_bad_label_is_named_and_updates_nothing(bad, fetched):
    hidden = layers.fc(fluid.data("x", [None, 3]), 4, act="relu")
    label = fluid.data("label", [None, 1], "int64")
    loss = layers.mean(layers.softmax_with_cross_entropy(layers.fc(hidden, 4), label))
    fluid.optimizer.Adam().minimize(loss)
    start()
    names = [var.name for var in fluid.default_main_program().list_vars() if var.persistable]
    before = list(map(stored, names))
    with pytest.raises(EnforceNotMet, match=f"softmax_with_cross_entropy: the label {bad} is out"):
        run([loss] * fetched, x=sample(2, 3), label=np.array([[1], [bad]]))
    for name, values in zip(names, before):
        np.testing.assert_array_equal(stored(name), values)


def test_an_empty_first_term_of_a_sum_passes_no_gradient():
    x, y = (fluid.data(name, [None, 3]) for name in "xy")
    shifts = [layers.create_parameter([3], "float32") for _ in "xy"]
    grads = fluid.gradients(layers.reduce_sum(layers.sums([x + shifts[0], y + shifts[1]])), shifts)
    start()
    np.testing.assert_array_equal(run(grads, x=sample(0, 3), y=sample(2, 3)), [[0] * 3, [2] * 3])
