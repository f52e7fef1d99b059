"""Lookahead, recomputation, decoupled weight decay, and the optimizers that blur gradients."""

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers, optimizer
from paddle.fluid.incubate.fleet import collective
from paddle.fluid.incubate.fleet.base.role_maker import UserDefinedCollectiveRoleMaker
from refluid.errors import EnforceNotMet, Unsupported
from refluid.runtime import settings
from training_runs import started, value_of


def linear_loss(slope):
    """A loss whose gradient for the parameter "w", which starts as ones, is always `slope`."""
    ones = fluid.initializer.Constant(1.0)
    weight = layers.create_parameter(slope.shape, "float32", "w", default_initializer=ones)
    return layers.reduce_sum(weight * layers.assign(slope))


def trajectory(chosen, slope, steps):
    chosen.minimize(linear_loss(slope))
    executor, values = started(), []
    for _ in range(steps):
        executor.run()
        values.append(value_of("w"))
    return np.array(values)


def test_lookahead_averages_every_k_steps_but_not_in_a_test_clone():
    chosen = optimizer.LookaheadOptimizer(optimizer.SGD(1.0), alpha=0.25, k=2)
    got = trajectory(chosen, np.float32([1]), 5)
    np.testing.assert_allclose(got.ravel(), [0, 0.5, -0.5, 0, -1])
    fluid.Executor(fluid.CPUPlace()).run(fluid.default_main_program().clone(for_test=True))
    assert (value_of("w"), value_of("w@SLOW"), value_of("lookahead_step")) == (-1, 0, 5)


@pytest.mark.parametrize(("picks", "want"), [(None, [0.3, -0.05]), ("b".__eq__, [0.8, 0.6])])
def test_decoupled_weight_decay_shrinks_before_the_step(picks, want):
    extended = fluid.contrib.extend_with_decoupled_weight_decay(optimizer.SGD)
    got = trajectory(extended(0.5, picks, learning_rate=0.1), np.float32([2]), 2)
    np.testing.assert_allclose(got.ravel(), want, atol=1e-6)


def test_decoupled_weight_decay_works_eagerly():
    extended = fluid.contrib.extend_with_decoupled_weight_decay(optimizer.Adam)
    with fluid.dygraph.guard():
        layer = fluid.dygraph.Linear(1, 1, fluid.initializer.Constant(1.0), bias_attr=False)
        loss = layers.mean(layer(fluid.dygraph.to_variable(np.float32([[3]]))))
        loss.backward()
        extended(0.5, learning_rate=0.1, parameter_list=layer.parameters()).minimize(loss)
        np.testing.assert_allclose(layer.weight.numpy(), [[0.4]], rtol=1e-5)


def test_dpsgd_clips_and_adds_the_originals_noise():
    chosen = optimizer.Dpsgd(0.5, clip=1.0, batch_size=2.0, sigma=3.0)
    chosen._seed = 11
    np.testing.assert_allclose(
        trajectory(chosen, np.float32([3, 4]), 1), [[0.359945, 0.259945]], rtol=1e-5
    )


@pytest.mark.parametrize("nesterov", [False, True])
def test_compression_takes_the_largest_steps_and_saves_up_the_rest(nesterov):
    slope = sample(16384)
    chosen = optimizer.DGCMomentumOptimizer(
        0.1, 0.5, 1, 2, [0.5, 0.75], use_nesterov=nesterov, grad_clip=fluid.clip.ClipByNorm(9.0)
    )
    got = trajectory(chosen, slope, 4)
    weight, velocity, saved = 1 - 0.1 * slope * (1.5 if nesterov else 1), slope, 0
    np.testing.assert_allclose(got[0], weight, atol=1e-6)
    slope = slope * 9 / np.linalg.norm(slope)
    for actual, count in zip(got[1:], [8192, 4096, 16]):
        velocity = 0.5 * (velocity + slope) if nesterov else 0.5 * velocity + slope
        saved = saved + velocity + nesterov * slope
        taken = abs(saved) >= np.sort(abs(saved))[-count]
        weight, velocity, saved = weight - 0.1 * saved * taken, velocity * ~taken, saved * ~taken
        np.testing.assert_allclose(actual, weight, atol=1e-6)


def test_compression_leaves_small_parameters_to_momentum():
    got = trajectory(optimizer.DGCMomentumOptimizer(1.0, 0.5, 0), np.float32([1]), 2)
    np.testing.assert_allclose(got.ravel(), [0, -1.5])


def test_compression_refuses_several_trainers():
    with pytest.raises(Unsupported, match="num_trainers=2"):
        optimizer.DGCMomentumOptimizer(1.0, 0.5, 0, num_trainers=2)


def train_blocks(recompute):
    """The state after two steps, and the number of values that the tape kept."""
    main, startup = fluid.Program(), fluid.Program()
    main.random_seed = startup.random_seed = 1
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        x, checkpoints = fluid.data("x", [None, 3, 8, 8]), []
        for _ in range(3):
            for _ in range(3):
                x = layers.batch_norm(layers.conv2d(x, 4, 3, padding=1), act="relu")
            checkpoints.append(x)
            x = layers.dropout(x, 0.3)
        chosen = optimizer.Momentum(0.1, 0.9)
        if recompute == "fleet":
            strategy = collective.DistributedStrategy()
            strategy.forward_recompute, strategy.recompute_checkpoints = True, checkpoints
            fleet = collective.Collective()
            fleet.init(UserDefinedCollectiveRoleMaker(0, ["127.0.0.1:6170"]))
            chosen = fleet.distributed_optimizer(chosen, strategy)
        elif recompute:
            chosen = optimizer.RecomputeOptimizer(chosen)
            chosen._set_checkpoints(checkpoints)
        chosen.minimize(layers.mean(layers.fc(x, 2, act="tanh")))
    executor, sizes = fluid.Executor(fluid.CPUPlace()), []

    def count(tensor):
        sizes.append(tensor.numel())
        return tensor

    with fluid.scope_guard(fluid.Scope()):
        executor.run(startup)
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            for step in range(2):
                executor.run(main, {"x": sample(16, 3, 8, 8, seed=step)})
        return [value_of(var.name) for var in main.list_vars() if var.persistable], sum(sizes)


@pytest.mark.parametrize("way", ["optimizer", "fleet"])
def test_recomputation_keeps_less_and_gives_the_same_numbers(way):
    # Recomputation keeps the tape, which rounds otherwise than the static backward pass.
    with settings.changed(disabled_passes=frozenset({"expand_vjps"})):
        (plain, kept), (recomputed, kept_less) = train_blocks(None), train_blocks(way)
    assert kept_less < kept / 3
    for got, want in zip(recomputed, plain, strict=True):
        np.testing.assert_array_equal(got, want)


def test_an_error_in_a_recomputed_part_names_its_operator():
    ids = fluid.data("ids", [None, 1], "int64")
    hidden = layers.fc(layers.embedding(ids, [4, 3]), 3, act="tanh")
    chosen = optimizer.RecomputeOptimizer(optimizer.SGD(0.1))
    chosen._set_checkpoints([hidden])
    chosen.minimize(layers.mean(hidden))
    with pytest.raises(EnforceNotMet, match=r"lookup_table.*7"):
        started().run(feed={"ids": np.int64([[7]])})


def test_trapezoid_area():
    assert fluid.metrics.Auc.trapezoid_area(3, 1, 2, 5) == 7
