import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.errors import Unsupported
from running import planned, run, sequences, start, store, stored

pytestmark = pytest.mark.usefixtures("device")

X = np.float32([1, 2, 3])


def parameter(name, value=X):
    initializer = fluid.initializer.NumpyArrayInitializer(np.float32(value))
    return layers.create_parameter(
        np.shape(value), "float32", name, default_initializer=initializer
    )


def total(x):
    return layers.reduce_sum(x)


def test_any_intermediate_gradient_can_be_fetched():
    same = layers.assign(w := parameter("w"))
    fluid.backward.append_backward(loss := total(same * same) + total(w))
    start()
    grads = run([same.grad_name, "w@GRAD", loss.grad_name])
    assert [grad.tolist() for grad in grads] == [[2, 4, 6], [3, 5, 7], [1]]


def test_only_the_gradients_in_use_are_asked_for():
    fluid.backward.append_backward(total(parameter("a") * parameter("b")))
    nodes = planned(["a@GRAD"], [], without=["expand_vjps"]).nodes
    (tape,) = (node for node in nodes if node.type == "run_tape")
    assert [grad.name for grad in tape.outputs[0]] == ["a@GRAD"]


def test_unreachable_parameters_are_left_out():
    used, stopped, _ = parameter("used"), parameter("stopped") * 2, parameter("unused")
    stopped.stop_gradient = True
    pairs = fluid.backward.append_backward(total(used * stopped))
    assert [(p.name, g.name) for p, g in pairs] == [("used", "used@GRAD")]


def test_the_gradient_of_the_loss_can_be_fed():
    fluid.backward.append_backward(loss := total(parameter("w")))
    start()
    assert run("w@GRAD", **{loss.grad_name: np.float32([0.5])}).tolist() == [0.5] * 3


def test_each_backward_keeps_the_stops_that_held_when_it_was_appended():
    w = parameter("w")
    doubled = w * 2
    loss = total(doubled * w)
    (whole,) = fluid.gradients(loss, w)
    doubled.stop_gradient = True
    (cut,) = fluid.gradients(loss, w)
    doubled.stop_gradient = False
    (listed,) = fluid.gradients(loss, w, no_grad_set={doubled})
    start()
    np.testing.assert_array_equal(run([whole, cut, listed]), [4 * X, 2 * X, 2 * X])


def test_data_has_a_gradient_only_if_it_asks():
    x = fluid.data("x", [3])
    assert fluid.gradients(total(x * x), x) == [None]
    x.stop_gradient = False
    (grad,) = fluid.gradients(total(x * x), x)
    np.testing.assert_array_equal(run(grad, x=X), 2 * X)


def test_a_gradient_penalty_is_differentiated():
    w = parameter("w")
    (slope,) = fluid.gradients(total(w * w * w), w)
    ((_, grad),) = fluid.backward.append_backward(total(slope * slope))
    start()
    np.testing.assert_allclose(run(grad), 36 * X**3)


def test_second_derivatives_pass_through_a_tuned_kernel():
    x = layers.data("x", [6], lod_level=1, stop_gradient=False)
    (slope,) = fluid.gradients(total(layers.dynamic_gru(x, 2)), x)
    (curve,) = fluid.gradients(penalty := total(slope * slope), x)
    start()
    at, step = sample(3, 6), sample(3, 6, seed=1) / 100
    above, below = (run(penalty, x=sequences(at + d, [3])) for d in (step, -step))
    expected = (run(curve, x=sequences(at, [3])) * step).sum()
    assert float(above - below) / 2 == pytest.approx(expected, rel=0.02)


def test_a_second_minimize_sees_the_updated_weights():
    w = parameter("w", [3.0])
    first, second = total(w * 2), total(w * w)
    fluid.optimizer.SGD(0.5).minimize(first)
    fluid.optimizer.SGD(0.25).minimize(second)
    start()
    assert run(second).item() == 9
    assert stored("w").item() == 2 - 0.25 * (2 * 2)


@pytest.mark.parametrize("snapshot", [layers.assign, lambda w: w * 1.0, lambda w: w[:3]])
def test_a_snapshot_outlives_an_update(snapshot):
    before = snapshot(w := parameter("w"))
    fluid.optimizer.SGD(1.0).minimize(total(w))
    moved = w - before
    start()
    np.testing.assert_array_equal(run([before, w, moved]), [X, X - 1, [-1] * 3])


def test_a_persisted_copy_does_not_follow_its_parameter():
    kept = layers.create_global_var([3], 0, "float32", persistable=True, name="kept")
    w = parameter("w")
    copying = fluid.default_main_program().clone()
    with fluid.program_guard(copying):
        layers.assign(copying.global_block().var("w"), copying.global_block().var("kept"))
    fluid.optimizer.SGD(1.0).minimize(total(w))
    start().run(copying)
    run([])
    np.testing.assert_array_equal([stored(kept.name), stored("w")], [X, X - 1])


@pytest.mark.parametrize("also_dense", [False, True])
def test_a_table_has_a_sparse_gradient_unless_it_is_used_densely(also_dense):
    rows = layers.embedding(fluid.data("ids", [None, 1], "int64"), [4, 1], True, param_attr="t")
    table = fluid.default_main_program().global_block().var("t")
    ((_, grad),) = fluid.backward.append_backward(total(rows) + (total(table) if also_dense else 0))
    assert (grad.type == fluid.core.VarDesc.VarType.SELECTED_ROWS) != also_dense
    store("t", np.zeros((4, 1)))
    dense = run(layers.square(grad), ids=np.int64([[1], [3], [1]])).ravel()
    np.testing.assert_array_equal(dense, (np.array([0, 2, 0, 1]) + also_dense) ** 2)


def test_training_works_inside_torch_no_grad():
    fluid.optimizer.SGD(1.0).minimize(total(parameter("w")))
    start()
    with torch.no_grad():
        run([])
    np.testing.assert_array_equal(stored("w"), X - 1)


def test_callbacks_are_refused():
    with pytest.raises(Unsupported, match="callbacks"):
        fluid.backward.append_backward(total(parameter("w")), callbacks=[print])
