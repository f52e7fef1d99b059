"""Optimizers in dygraph mode, beside the same ones in a program and beside NumPy."""

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import clip, dygraph, layers, optimizer, regularizer
from paddle.fluid.dygraph import to_variable
from paddle.fluid.initializer import NumpyArrayInitializer
from refluid.errors import EnforceNotMet

RANDOM = np.random.RandomState(0)
TABLE, WEIGHT = RANDOM.randn(6, 3).astype("float32"), RANDOM.randn(3, 2).astype("float32")
BATCHES = [np.int64(ids).reshape(-1, 1) for ids in ([0, 2, 2], [1, 5, 0], [4, 4, 4])]


def parameter(value, **attr):
    value = np.asarray(value, "float32")
    attr = fluid.ParamAttr(initializer=NumpyArrayInitializer(value), **attr)
    return layers.create_parameter(value.shape, "float32", attr=attr)


def loss_of(ids, table, weight, sparse):
    helper = fluid.layer_helper.LayerHelper("lookup")
    rows = helper.create_variable_for_type_inference("float32")
    helper.append_op(
        type="lookup_table",
        inputs={"Ids": ids, "W": table},
        outputs={"Out": rows},
        attrs={"is_sparse": sparse},
    )
    return layers.reduce_sum(layers.square(layers.mul(rows, weight)))


def trained_eagerly(make, sparse, **attr):
    with dygraph.guard(fluid.CPUPlace()):
        params = [parameter(TABLE), parameter(WEIGHT, **attr)]
        trainer = make(parameter_list=params)
        for ids in BATCHES:
            loss = loss_of(to_variable(ids), *params, sparse)
            loss.backward()
            trainer.minimize(loss)
            trainer.clear_gradients()
        return [param.numpy() for param in params]


def trained_in_a_program(make, sparse, **attr):
    main, startup, scope = fluid.Program(), fluid.Program(), fluid.Scope()
    with fluid.program_guard(main, startup):
        params = [parameter(TABLE), parameter(WEIGHT, **attr)]
        make().minimize(loss_of(fluid.data("ids", [None, 1], "int64"), *params, sparse))
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(startup, scope=scope)
    for ids in BATCHES:
        executor.run(main, {"ids": ids}, scope=scope)
    return [np.array(scope.find_var(param.name).get_tensor()) for param in params]


def assert_as_in_a_program(make, sparse, **attr):
    found, expected = (f(make, sparse, **attr) for f in (trained_eagerly, trained_in_a_program))
    assert not np.allclose(found[1], WEIGHT)
    for one, other in zip(found, expected):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("SGD", {}),
        ("Momentum", {"momentum": 0.9, "use_nesterov": True}),
        ("LarsMomentum", {"momentum": 0.9, "lars_coeff": 0.5}),
        ("Adam", {}),
        ("Adam", {"lazy_mode": True}),
        ("Adamax", {}),
        ("Lamb", {}),
        ("Adagrad", {"initial_accumulator_value": 0.1}),
        ("DecayedAdagrad", {}),
        ("Adadelta", {}),
        ("RMSProp", {"centered": True, "momentum": 0.5}),
        ("Ftrl", {"l1": 0.1}),
    ],
)
def test_each_optimizer_steps_as_in_a_program(name, arguments, sparse):
    def make(**more):
        return getattr(optimizer, name)(0.01, **arguments, **more)

    assert_as_in_a_program(make, sparse, learning_rate=0.5)


class Cubic(regularizer.WeightDecayRegularizer):
    def __call__(self, param, grad, block):
        return param * param * param


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "arguments",
    [
        {"grad_clip": clip.GradientClipByValue(0.5, -0.2)},
        {"grad_clip": clip.GradientClipByNorm(3.0)},
        {"grad_clip": clip.GradientClipByGlobalNorm(1.0)},
        {"grad_clip": clip.GradientClipByGlobalNorm(1e6)},
        {"grad_clip": clip.GradientClipByGlobalNorm(1.0, need_clip=lambda p: p.shape[0] == 6)},
        {"grad_clip": clip.GradientClipByNorm(1.0), "regularization": regularizer.L2Decay(0.3)},
        {"regularization": Cubic()},
    ],
)
def test_clips_and_regularizers_act_as_in_a_program(arguments, sparse):
    def make(**more):
        return optimizer.SGD(0.01, **arguments, **more)

    assert_as_in_a_program(make, sparse, regularizer=regularizer.L1Decay(0.7))


@pytest.mark.parametrize(
    "schedule",
    [
        lambda: layers.piecewise_decay([1, 2], [0.02, 0.01, 0]),
        lambda: layers.exponential_decay(0.02, 2, 0.5),
        lambda: layers.natural_exp_decay(0.02, 2, 0.5, staircase=True),
        lambda: layers.inverse_time_decay(0.02, 2, 0.5),
        lambda: layers.polynomial_decay(0.02, 1, 0.01, 2.0),
        lambda: layers.polynomial_decay(0.02, 1.5, 0.01, 2.0, cycle=True),
        lambda: layers.cosine_decay(0.02, 2, 3),
        lambda: layers.noam_decay(100, 2, 0.3),
    ],
)
def test_schedules_go_as_in_a_program(schedule):
    assert_as_in_a_program(lambda **more: optimizer.SGD(schedule(), **more), sparse=False)


def step(trainer, *params, **arguments):
    """The gradient of each parameter is twice its value."""
    loss = layers.sums([layers.reduce_sum(param * param) for param in params])
    loss.backward()
    return trainer.minimize(loss, **arguments)


def test_gradients_stay_raw(eager):
    weight = parameter([3, 4])
    trainer = optimizer.SGD(
        1.0, iter([weight]), regularizer.L2Decay(0.5), clip.GradientClipByNorm(5)
    )
    ops, [(param, grad)] = step(trainer, weight)
    assert ops == [] and param is weight
    assert grad.numpy().tolist() == weight.gradient().tolist() == [6, 8]
    assert weight.numpy().tolist() == [-1.5, -2]


def test_the_norm_of_a_large_gradient_is_exact(eager):
    random = np.random.RandomState(1)
    grad = np.float32(random.rand(4000, 1000) ** 4)
    [(_, clipped)] = clip.GradientClipByGlobalNorm(1.0)([(None, to_variable(grad))])
    assert np.linalg.norm(clipped.numpy().astype("float64")) == pytest.approx(1, abs=1e-5)


def test_momentum_moves_a_cleared_parameter_and_skips_one_that_never_had_a_gradient(eager):
    early, late, never = parameter([1]), parameter([1]), parameter([1])
    trainer = optimizer.Momentum(0.25, 0.5, iter([early, late, never]))
    step(trainer, early)
    trainer.clear_gradients()
    step(trainer, late)
    assert [float(each) for each in (early, late, never)] == [0.25, 0.5, 1]
    assert list(trainer.state_dict()) == [f"{each.name}_velocity_0" for each in (early, late)]


def test_a_subclass_may_write_parameters_in_apply_optimize(eager):
    class Decaying(optimizer.SGD):
        def apply_optimize(self, loss, startup_program, params_grads):
            super().apply_optimize(loss, startup_program, params_grads)
            for param, _ in params_grads:
                layers.assign(param * (1.0 - self.current_step_lr()), param)

    weight = parameter([8])
    trainer = Decaying(0.25, iter([weight]))
    step(trainer, weight), step(trainer, weight)
    assert float(weight) == 8 * (0.5 * 0.75) ** 2


def test_a_subclass_may_define_each_update_or_each_rate(eager):
    class Twice(optimizer.Momentum):
        def _append_optimize_op(self, block, param_and_grad):
            super()._append_optimize_op(block, param_and_grad)
            return super()._append_optimize_op(block, param_and_grad)

    class Halved(optimizer.SGD):
        def _create_param_lr(self, param_and_grad):
            return self._global_learning_rate() * 0.5

    one, other = parameter([1]), parameter([1])
    step(Twice(0.125, 0.5, [one]), one), step(Halved(0.5, [other]), other)
    assert (float(one), float(other)) == (1 - 0.25 - 0.375, 0.5)


def test_the_spellings_before_1_8(eager):
    one, other = parameter([3]), parameter([4])
    trainer = optimizer.SGD(1.0)
    step(trainer, one, other, grad_clip=fluid.dygraph_grad_clip.GradClipByGlobalNorm(2.5))
    assert (float(one), float(other)) == (1.5, 2)
    by_value = fluid.dygraph_grad_clip.GradClipByValue(-1, 0.5)
    step(trainer, one, other, parameter_list=[one], grad_clip=by_value)
    assert (float(one), float(other)) == (1, 2)
    step(trainer, one, other)
    assert (float(one), float(other)) == (-1, -2)


@pytest.mark.parametrize("kind", [optimizer.Adam, optimizer.RMSProp])
def test_a_failed_step_changes_nothing_and_leaves_the_tape_on(eager, kind):
    good, bad = parameter([1, 2]), parameter([1, 2])

    class Misshapen(clip.GradientClipBase):
        def _dygraph_clip(self, params_grads):
            return [params_grads[0], (bad, layers.ones([3], "float32"))]

    trainer = kind(0.1, parameter_list=[good, bad])
    with pytest.raises(EnforceNotMet, match=r"its gradient has \[3\]"):
        step(trainer, good, bad, grad_clip=Misshapen())
    assert good.numpy().tolist() == bad.numpy().tolist() == [1, 2]
    fresh = parameter([1, 2])
    step(trainer, good, bad), step(kind(0.1, parameter_list=[fresh]), fresh)
    assert good.numpy().tolist() == fresh.numpy().tolist() != [1, 2]


def test_what_builds_a_program_is_refused(eager):
    for refused in (
        lambda: optimizer.ModelAverage(0.1),
        optimizer.ExponentialMovingAverage,
        lambda: clip.set_gradient_clip(clip.GradientClipByNorm(1)),
    ):
        with pytest.raises(AssertionError, match="does not work in dygraph mode"):
            refused()


@pytest.mark.parametrize(
    ("name", "arguments", "as_in_1_8_5"),
    [
        ("Adam", {}, [-0.9999996837703002, -1.9999994601061921, -2.9999992774395343]),
        ("Momentum", {"momentum": 0.9}, [-1.0, -2.899999976158142, -5.6099999094009405]),
    ],
)
def test_coefficients_have_single_precision(eager, name, arguments, as_in_1_8_5):
    weight = layers.create_parameter([1], "float64", is_bias=True)
    trainer = getattr(optimizer, name)(1.0, parameter_list=[weight], **arguments)
    for expected in as_in_1_8_5:
        loss = weight * 1.0
        loss.backward()
        trainer.minimize(loss)
        np.testing.assert_allclose(weight.numpy(), [expected], rtol=1e-12)
