import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from paddle.fluid.core import EnforceNotMet, EOFException
from paddle.fluid.initializer import Constant
from refluid.runtime import executable

CPU = fluid.CPUPlace()
EXE = fluid.Executor(CPU)
Scale = fluid.BuildStrategy.GradientScaleStrategy


def column(*numbers):
    return np.array(numbers, "float32")[:, None]


def state(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor()).ravel().tolist()


def scaled_mean(name="w"):
    """A loss whose gradient for its one weight is the mean of x."""
    weight = fluid.ParamAttr(name, Constant(1.0))
    return layers.mean(layers.fc(fluid.data("x", [None, 1]), 1, param_attr=weight, bias_attr=False))


def on_places(count, loss=None, program=None, lender=None, **options):
    if lender is None:
        EXE.run(fluid.default_startup_program())
    strategy = fluid.BuildStrategy()
    for name, value in options.items():
        setattr(strategy, name, value)
    compiled = fluid.CompiledProgram(program or fluid.default_main_program())
    places = fluid.cpu_places(count)
    return compiled.with_data_parallel(loss and loss.name, strategy, None, lender, places)


@pytest.mark.parametrize("scale, gradient", [(Scale.CoeffNumDevice, 4), (Scale.One, 8)])
@pytest.mark.parametrize("feed", [{"x": column(1, 3, 6)}, [{"x": column(1, 3)}, {"x": column(6)}]])
def test_the_places_gradients_make_one_update(scale, gradient, feed):
    loss = scaled_mean()
    fluid.optimizer.SGD(0.5).minimize(loss)
    program = on_places(2, loss, gradient_scale_strategy=scale)
    losses, grads, weights = EXE.run(program, feed, [loss, "w@GRAD", "w"])
    assert losses.tolist() == [2, 6]
    assert grads.tolist() == [[gradient]] * 2
    assert weights.ravel().tolist() == state("w") * 2 == [1 - gradient / 2] * 2


def test_the_script_may_weight_the_places():
    loss = scaled_mean()
    fluid.optimizer.SGD(1.0).minimize(loss)
    program = on_places(2, loss, gradient_scale_strategy=Scale.Customized)
    EXE.run(program, {"x": column(1, 2), loss.grad_name: np.array([10, 100], "float32")})
    assert state("w") == [1 - 210]


def test_operators_around_the_update_see_old_and_new_weights():
    loss = scaled_mean()
    weight = fluid.default_main_program().global_block().var("w")
    old = weight * 1.0
    rate = layers.exponential_decay(1.0, 1, 0.5)
    fluid.optimizer.SGD(rate).minimize(loss)
    moved = (weight - old) * loss
    program = on_places(2, loss)
    assert EXE.run(program, {"x": column(1, 3)}, [moved])[0].tolist() == [[-2], [-6]]
    assert EXE.run(program, {"x": column(1, 3)}, [rate])[0].tolist() == [0.5, 0.5]
    assert (state("w"), state("@LR_DECAY_COUNTER@")) == ([-2], [1])


def test_sparse_gradients_stay_sparse():
    table = fluid.ParamAttr("table", Constant(0.0))
    rows = layers.embedding(fluid.data("ids", [None, 1], "int64"), [3, 1], True, param_attr=table)
    loss = layers.mean(rows)
    fluid.optimizer.Adam(0.1, lazy_mode=True).minimize(loss)
    program = on_places(2, loss)
    EXE.run(program, {"ids": np.array([[0], [1]])})
    first = state("table")[0]
    (grads,) = EXE.run(program, {"ids": np.array([[1], [1]])}, ["table@GRAD"])
    assert grads.ravel().tolist() == [0, 1, 0] * 2
    assert state("table")[0] == first < 0


def test_sequences_are_split_whole_and_merged_back():
    doubled = fluid.data("x", [None, 1], lod_level=2) * 2
    lengths = [[2, 1, 1], [1, 0, 2, 3]]
    feed = {"x": fluid.create_lod_tensor(column(*range(6)), lengths, CPU)}
    program = on_places(2)
    (whole,) = EXE.run(program, feed, [doubled], return_numpy=False)
    assert whole.recursive_sequence_lengths() == lengths
    assert np.array(whole).ravel().tolist() == [0, 2, 4, 6, 8, 10]
    (parts,) = EXE.run(program, feed, [doubled], return_numpy=False, return_merged=False)
    assert [part.lod() for part in parts] == [[[0, 2, 3], [0, 1, 1, 3]], [[0, 1], [0, 3]]]


def test_each_place_keeps_its_own_statistics_until_they_are_set():
    normal = layers.batch_norm(fluid.data("x", [None, 1]), momentum=0.5, moving_mean_name="mean")
    test = fluid.default_main_program().clone(for_test=True)
    loss = layers.mean(normal)
    fluid.optimizer.SGD(0.1).minimize(loss)
    training = on_places(2, loss)
    feed = {"x": column(1, 3, 7, 9)}
    for _ in range(2):
        EXE.run(training, feed)
    assert state("mean") == [1.5]
    testing = on_places(2, program=test, lender=training)
    assert EXE.run(testing, feed, ["mean"])[0].tolist() == [1.5, 6]
    fluid.global_scope().find_var("mean").get_tensor().set(np.zeros(1, "float32"), CPU)
    assert EXE.run(testing, feed, ["mean"])[0].tolist() == [0, 0]


def test_a_short_batch_can_be_tested_but_not_trained_on():
    loss = scaled_mean()
    testing = on_places(3)
    fluid.optimizer.SGD(1.0).minimize(loss)
    training = on_places(3, loss)
    assert EXE.run(testing, {"x": column(1, 2)}, [loss])[0].tolist() == [1, 2]
    with pytest.raises(EnforceNotMet, match="data for 2 places"):
        EXE.run(training, {"x": column(1, 2)})
    assert state("w") == [1]


def test_a_parallel_executor_takes_a_batch_a_place_from_a_reader(monkeypatch):
    monkeypatch.setenv("CPU_NUM", "2")
    reader = layers.py_reader(2, [[-1, 1]], ["float32"])
    x = layers.read_file(reader)
    reader.decorate_tensor_provider(lambda: ([column(n)] for n in range(3)))
    executor = fluid.ParallelExecutor(use_cuda=False)
    reader.start()
    assert executor.run([x.name])[0].tolist() == [[0], [1]]
    with pytest.raises(EOFException):
        executor.run([x.name])


@pytest.mark.parametrize("option", ["sync_batch_norm", "async_mode"])
def test_options_that_would_change_results_are_refused(option):
    layers.batch_norm(fluid.data("x", [None, 1]))
    with pytest.raises(NotImplementedError, match=option):
        EXE.run(on_places(2, **{option: 2}), {"x": column(1, 2)})


def test_a_misspelt_option_is_refused():
    with pytest.raises(AttributeError, match="num_threads"):
        fluid.ExecutionStrategy().num_thread = 2


def test_gradients_after_an_update_are_refused():
    loss = scaled_mean()
    for _ in range(2):
        fluid.optimizer.SGD(0.1).minimize(loss)
    with pytest.raises(NotImplementedError, match="after an update"):
        EXE.run(on_places(2, loss), {"x": column(1, 2)})


@pytest.mark.parametrize("places", [1, 2])
def test_pruning_picks_an_optimizer_and_compiles_once(places, monkeypatch):
    losses = [scaled_mean(name) for name in "ab"]
    steps = [fluid.optimizer.SGD(1.0).minimize(loss) for loss in losses]
    program, feed = on_places(places, losses[0]), {"x": column(1, 1)}
    EXE.run(program, feed, [losses[0]], use_prune=True)
    EXE.run(program, feed, [losses[1], steps[1]])
    monkeypatch.setattr(executable, "Compiler", None)
    EXE.run(program, feed, [losses[1], steps[1]])
    assert state("a") + state("b") == [0, -2]
