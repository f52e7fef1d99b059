import json
from pathlib import Path

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import clip, layers, optimizer
from refluid.ir import VarType
from training_runs import DENSE, RUNS, batch, model, outcome, started, using, value_of

pytestmark = pytest.mark.usefixtures("device")

RECORDED = json.loads(Path(__file__).with_name("training_runs.json").read_text())


def assert_same_outcome(got, want):
    assert got.keys() == want.keys()
    for name, numbers in want.items():
        np.testing.assert_allclose(got[name], numbers, rtol=1e-4, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("run", RUNS)
def test_losses_and_state_are_the_originals(run):
    assert_same_outcome(outcome(RUNS[run]), RECORDED[run])


@pytest.mark.parametrize("run", DENSE)
def test_a_sparse_gradient_acts_as_dense_where_the_original_refuses_it(run):
    assert_same_outcome(outcome(using(DENSE[run], sparse=True)), RECORDED[run])


def one_step(*names):
    """The named gradients, and how far one step moves their parameters."""
    executor = started()
    before = [value_of(name) for name in names]
    grads = executor.run(feed=batch(0), fetch_list=[f"{name}@GRAD" for name in names])
    return grads, [old - value_of(name) for name, old in zip(names, before)]


def test_ftrl_uses_its_own_l2():
    optimizer.Ftrl(0.5, l1=0.0, l2=2.0).minimize(model()[0])
    (grad,), _ = one_step("w")
    linear = grad - abs(grad) / 0.5 * sample(3, 1)
    np.testing.assert_allclose(value_of("w"), -linear / (abs(grad) / 0.5 + 4), rtol=1e-5)


def test_set_gradient_clip_applies_to_the_listed_parameters_only():
    loss, _ = model()
    clip.set_gradient_clip(clip.GradientClipByValue(0.01), ["w"])
    optimizer.SGD(1.0).minimize(loss)
    grads, moves = one_step("w", "table")
    np.testing.assert_allclose(moves[0], grads[0].clip(-0.01, 0.01), atol=1e-6)
    np.testing.assert_allclose(moves[1], grads[1], atol=1e-6)


@pytest.mark.parametrize(("group", "together"), [("first", True), ("second", False)])
def test_a_global_norm_is_taken_over_a_group(group, together):
    loss, _ = model()
    clip.set_gradient_clip(clip.GradientClipByGlobalNorm(0.1, "first"), ["w"])
    clip.set_gradient_clip(clip.GradientClipByGlobalNorm(0.1, group), ["table"])
    optimizer.SGD(1.0).minimize(loss)
    norms = [np.linalg.norm(move) for move in one_step("w", "table")[1]]
    assert (np.hypot(*norms) if together else norms) == pytest.approx(
        0.1 if together else [0.1, 0.1], rel=1e-4
    )


@pytest.mark.parametrize(
    "kind", [clip.GradientClipByValue, clip.GradientClipByNorm, clip.GradientClipByGlobalNorm]
)
def test_clipping_keeps_a_gradient_sparse(kind):
    pairs = kind(0.1)(optimizer.SGD(1.0).backward(model(sparse=True)[0]))
    assert [grad.type for _, grad in pairs] == [VarType.LOD_TENSOR, VarType.SELECTED_ROWS]


def test_clips_that_cannot_apply_are_reported():
    loss, _ = model()
    clip.set_gradient_clip(clip.GradientClipByGlobalNorm(1.0), ["w"])
    clip.set_gradient_clip(clip.GradientClipByGlobalNorm(2.0), ["table"])
    pairs = optimizer.SGD(1.0).backward(loss)
    with pytest.raises(ValueError, match="more than one clip_norm"):
        optimizer.SGD(1.0).apply_gradients(pairs)
    with pytest.warns(UserWarning, match="overrides set_gradient_clip"):
        optimizer.SGD(1.0, grad_clip=clip.GradientClipByNorm(1.0)).apply_gradients(pairs)
    with pytest.warns(UserWarning, match="earlier minimize"):
        clip.set_gradient_clip(clip.GradientClipByNorm(1.0))


def test_parameter_list_limits_what_moves():
    updates, pairs = optimizer.SGD(1.0).minimize(model()[0], parameter_list=["w"])
    assert ([op.type for op in updates], [param.name for param, _ in pairs]) == (["sgd"], ["w"])
    _, moves = one_step("w", "table")
    assert moves[0].all() and not moves[1].any()


def test_a_subclass_can_bring_its_own_update():
    class Halfway(optimizer.Optimizer):
        def _create_accumulators(self, block, parameters):
            for param in parameters:
                self._add_accumulator("share", param, fill_value=0.5, shape=[1])

        def _append_optimize_op(self, block, param_and_grad):
            param, grad = param_and_grad
            rate = self._create_param_lr(param_and_grad) * self._get_accumulator("share", param)
            layers.assign(param - grad * rate, param)

    Halfway(0.2).minimize(model()[0])
    (grad,), (move,) = one_step("w")
    np.testing.assert_allclose(move, 0.1 * grad, atol=1e-6)


def test_a_clone_for_test_changes_nothing():
    loss, _ = model(learning_rate=0.5)
    rate = layers.linear_lr_warmup(layers.piecewise_decay([1], [0.2, 0.1]), 2, 0.1, 0.2)
    limit, decay = clip.GradientClipByGlobalNorm(1.0), fluid.regularizer.L1Decay(0.1)
    optimizer.Adamax(rate, regularization=decay, grad_clip=limit).minimize(loss)
    optimizer.ModelAverage(0.5)
    optimizer.ExponentialMovingAverage().update()
    program = fluid.default_main_program()
    executor = started()
    before = {var.name: value_of(var.name) for var in program.list_vars() if var.persistable}
    executor.run(program.clone(for_test=True), batch(0), [loss])
    np.testing.assert_equal({name: value_of(name) for name in before}, before)


def test_a_float64_model_trains_in_float64():
    weight = layers.create_parameter([2], "float64", "w", None, is_bias=True)
    limit = clip.GradientClipByGlobalNorm(10.0)
    optimizer.Momentum(0.1, 0.9, grad_clip=limit).minimize(layers.mean(weight))
    started().run()
    assert value_of("w").dtype == value_of("learning_rate_0").dtype == "float64"
    np.testing.assert_allclose(value_of("w"), [-0.05, -0.05])


def trained_weights(executor, steps):
    history = []
    for step in range(steps):
        executor.run(feed=batch(step))
        history.append(value_of("w"))
    return np.array(history)


def test_model_average_stands_in_for_the_last_two_windows():
    optimizer.SGD(0.1).minimize(model()[0])
    average = optimizer.ModelAverage(1.0, 3, 3)
    executor = started()
    history = trained_weights(executor, 8)
    with average.apply(executor):
        np.testing.assert_allclose(value_of("w"), history[3:].mean(0), rtol=1e-5)
    np.testing.assert_equal(value_of("w"), history[-1])


def test_a_moving_average_can_be_applied_again_and_again():
    optimizer.SGD(0.1).minimize(model()[0])
    average = optimizer.ExponentialMovingAverage(0.8)
    average.update()
    executor = started()
    history = trained_weights(executor, 4)
    expected = np.average(history, 0, weights=0.8 ** np.arange(3, -1, -1))
    for _ in range(2):
        with average.apply(executor, need_restore=False):
            pass
        np.testing.assert_allclose(value_of("w"), expected, rtol=1e-5)
        average.restore(executor)
        np.testing.assert_equal(value_of("w"), history[-1])


@pytest.mark.parametrize("dim", [None, 0, 1, -1])
def test_weight_norm_trains_a_length_and_a_direction(dim):
    start = sample(2, 3, 4)
    attr = fluid.WeightNormParamAttr(dim, "w", fluid.initializer.NumpyArrayInitializer(start))
    weight = layers.create_parameter(start.shape, "float32", attr=attr)
    fluid.backward.append_backward(layers.reduce_sum(weight))
    got, g_grad, v_grad = started().run(fetch_list=[weight, "w_g@GRAD", "w_v@GRAD"])
    axes = tuple(axis for axis in range(3) if dim is None or axis != dim % 3)
    length = np.sqrt((start**2).sum(axes, keepdims=True))
    along = (start / length).sum(axes, keepdims=True)
    assert value_of("w_g").shape == length.shape
    np.testing.assert_allclose(value_of("w_g"), length, rtol=1e-5)
    np.testing.assert_allclose(got, start, rtol=1e-5)
    np.testing.assert_allclose(g_grad, along, atol=1e-5)
    np.testing.assert_allclose(v_grad, 1 - along * start / length, atol=1e-5)


def test_mistakes_are_named():
    loss, rows = model()
    with pytest.raises(TypeError, match="learning_rate must be a float"):
        optimizer.SGD("0.1")
    with pytest.raises(TypeError, match="grad_clip must be"):
        optimizer.SGD(0.1, grad_clip=1.0)
    with pytest.raises(AssertionError, match=r"shape \[1\], not \[-1, 3\]"):
        optimizer.SGD(0.1).minimize(rows)
    with fluid.program_guard(fluid.Program()):
        foreign = optimizer.SGD(layers.noam_decay(4, 4))
    with pytest.raises(TypeError, match="another program"):
        foreign.minimize(loss)
    with pytest.raises(ValueError, match="dim=2 is not an axis"):
        layers.fc(rows, 2, param_attr=fluid.WeightNormParamAttr(dim=2))
