"""Loose programs that Fluid 1.8.5 runs, and mistakes that it refuses."""

import multiprocessing
import threading

import numpy as np
import pytest

import paddle
import paddle.fluid as fluid
from paddle.fluid import layers
from paddle.fluid.initializer import NumpyArrayInitializer
from refluid.errors import EnforceNotMet, EOFException, Unsupported
from running import PLACE, run, start, stored

ROWS = np.float32([[0.1, 0.7], [0.8, 0.3]])
IDS = np.array([[1], [1]])


@pytest.mark.parametrize(
    ("layer", "declared", "fed", "expected"),
    [
        (lambda x: layers.one_hot(x, 2), [7], IDS, [[0, 1], [0, 1]]),
        (lambda x: layers.topk(x, 2)[1], [1], ROWS, [[1, 0], [0, 1]]),
        (lambda x: layers.squeeze(x, [1]), [3], IDS, [1, 1]),
        (lambda x: layers.accuracy(layers.assign(ROWS), x), [4], IDS, [0.5]),
        (lambda x: x < layers.assign(ROWS + 1), [5], ROWS, [[True] * 2] * 2),
        (lambda x: layers.smooth_l1(x, layers.assign(ROWS)), [3, 3], ROWS + 2, [[3], [3]]),
    ],
)
def test_the_fed_shape_counts_where_the_declared_one_is_a_hint(layer, declared, fed, expected):
    out = layer(layers.scale(layers.data("x", declared, dtype=fed.dtype)))
    np.testing.assert_allclose(run(out, x=fed), expected, rtol=1e-6)
    with pytest.raises(EnforceNotMet):
        layer(layers.scale(fluid.data("checked", [None, *declared], fed.dtype)))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda x: layers.auc(x, layers.assign(IDS))[0], "one or two columns"),
        (lambda x: layers.maxout(x, 2), "4 axes"),
        (lambda x: layers.smooth_l1(x, layers.assign(ROWS[:, :1])), "shape"),
    ],
)
def test_a_check_that_waited_is_made_by_the_run(layer, message):
    out = layer(layers.data("x", [4]))
    start()
    with pytest.raises(EnforceNotMet, match=message):
        run(out, x=np.zeros((2, 4), "float32"))


def test_a_table_has_the_rows_of_its_array():
    table = NumpyArrayInitializer(np.arange(10, dtype="float32").reshape(5, 2))
    rows = fluid.embedding(fluid.data("ids", [None], "int64"), [4, 2], param_attr=table)
    fluid.optimizer.SGD(1.0).minimize(layers.reduce_sum(rows))
    start()
    assert [run(rows, ids=np.array([4])).tolist() for _ in range(2)] == [[[8, 9]], [[7, 8]]]


def test_two_unknown_sizes_cancel_in_the_shape_of_a_weight():
    pooled = layers.pool2d(fluid.data("x", [None, 3, None, None]), 4, "avg")
    outs = [layers.fc(pooled, 2, param_attr="w"), layers.layer_norm(pooled, param_attr="gain")]
    start()
    assert (stored("w").shape, stored("gain").shape) == ((3, 2), (3,))
    np.testing.assert_allclose(
        run(outs, x=np.ones((1, 3, 4, 4), "f"))[0], [stored("w").sum(0)], 1e-5
    )


def test_a_loop_runs_to_a_bound_of_undeclared_size():
    bound, first = layers.data("n", [-1], dtype="int64"), layers.zeros([1], "int64")
    (count,) = layers.while_loop(lambda i: i < bound, lambda i: i + 1, [first])
    assert run(count, n=np.array([3])).tolist() == [3]


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
@pytest.mark.parametrize("as_tensor", [False, True])
def test_negative_padding_crops_what_the_rest_has_padded(mode, as_tensor):
    image = np.arange(12, dtype="float32").reshape(1, 1, 3, 4)
    paddings = layers.assign(np.int32([2, -2, -1, 1])) if as_tensor else [2, -2, -1, 1]
    out = layers.pad2d(fluid.data("x", [1, 1, 3, 4]), paddings, mode)
    expected = np.pad(image, [(0, 0), (0, 0), (2, 0), (0, 1)], mode)[:, :, :-2, 1:]
    np.testing.assert_array_equal(run(out, x=image), expected)
    assert out.shape[2:] == ((-1, -1) if as_tensor else (3, 4))


def test_axis_moves_an_operand_of_the_same_rank():
    x, y = fluid.data("x", [None, 3]), fluid.data("y", [None, 1])
    feed = {"x": np.zeros((2, 3), "float32"), "y": np.float32([[0], [1], [2]])}
    sums = [layers.elementwise_add(x, y, axis=1), layers.elementwise_add(y, y, axis=1)]
    assert [each.tolist() for each in run(sums, **feed)] == [[[0, 1, 2]] * 2, [[0], [2], [4]]]
    with pytest.raises(EnforceNotMet, match="axis 1"):
        layers.elementwise_add(fluid.data("a", [2, 3]), fluid.data("b", [1, 3]), axis=1)
    out = layers.elementwise_add(fluid.data("c", [2, 2, 2]), fluid.data("d", [1, 2, 1]), axis=1)
    with pytest.raises(EnforceNotMet, match="axis 1"):
        run(out, c=np.zeros((2, 2, 2), "float32"), d=np.zeros((1, 2, 1), "float32"), **feed)


@pytest.mark.parametrize(
    ("layer", "dtype"),
    [
        (lambda x: layers.fill_constant([1], "float32", 1.5, out=x), "int32"),
        (lambda x: layers.fill_constant([x, 2], "float32", 1.5), "float32"),
        (lambda x: layers.embedding(x, [4, 2]), "float32"),
        (lambda x: fluid.embedding(input=x, size=[4, 2]), "int32"),
        (lambda x: layers.embedding(x, [4, 2], dtype="int32"), "int64"),
        (lambda x: layers.sequence_concat([x, x]), "int32"),
        (lambda x: layers.square_error_cost(x, x), "int64"),
        (lambda x: layers.linear_chain_crf(x, x), "float32"),
        (lambda x: layers.dynamic_gru(np.ones((1, 3)), 1), "float32"),
        (lambda x: layers.reverse(x, "0"), "float32"),
        (layers.argsort, "bool"),
        (layers.reduce_sum, "float16"),
    ],
)
def test_a_layer_refuses_the_types_that_the_original_does(layer, dtype):
    with pytest.raises(TypeError, match="must"):
        layer(fluid.data("x", [1, 1], dtype, lod_level=1))


def test_places_of_different_classes_can_be_the_same():
    tensor = fluid.create_lod_tensor(ROWS, [[2]], PLACE)
    assert tensor._place()._equals(PLACE) and PLACE._equals(tensor._place())
    assert not tensor._place()._equals(fluid.CUDAPinnedPlace())


def test_zero_copy_shares_a_fed_array_and_is_refused_for_a_scopes_variable():
    doubled, array, tensor = fluid.data("x", [2]) * 2, np.ones(2, "float32"), fluid.LoDTensor()
    tensor.set(array, PLACE, zero_copy=True)
    array[:] = 4
    assert run(doubled, x=tensor).tolist() == [8, 8]
    with pytest.raises(Unsupported, match="zero_copy"):
        fluid.global_scope().var("w").get_tensor().set(array, PLACE, zero_copy=True)


def test_a_thread_pushes_batches_into_a_readers_queue_for_each_pass():
    reader = layers.py_reader(1, [[-1, 1]], ["float32"])
    doubled, queue = layers.read_file(reader) * 2, reader.queue

    def produce():
        for number in range(3):
            queue.push([np.float32([[number]])])
        queue.close()

    for _ in range(2):
        threading.Thread(target=produce, daemon=True).start()
        assert [run(doubled).item() for _ in range(3)] == [0, 2, 4]
        with pytest.raises(EOFException):
            run(doubled)
        assert queue.is_closed() and not queue.push([np.float32([[9]])])
        reader.reset()
    queue.kill()
    with pytest.raises(EnforceNotMet, match="killed"):
        run(doubled)


@pytest.mark.parametrize(
    ("experimental", "async_mode", "steps"), [(False, False, 3), (True, True, 3), (True, False, 1)]
)
def test_one_run_takes_the_steps_that_the_strategy_says(experimental, async_mode, steps):
    loss = layers.mean(layers.create_parameter([1], "float32", "w", is_bias=True))
    fluid.optimizer.SGD(1.0).minimize(loss)
    build, execution = fluid.BuildStrategy(), fluid.ExecutionStrategy()
    build.async_mode, execution.use_experimental_executor = async_mode, experimental
    execution.num_iteration_per_run = 3
    program = fluid.CompiledProgram(fluid.default_main_program())
    program.with_data_parallel(loss.name, build, execution, places=[PLACE])
    start()
    assert (run(loss, program).item(), stored("w").item()) == (1 - steps, -steps)


@pytest.mark.parametrize(("strategy", "counted"), [("Reduce", 8), ("AllReduce", 2)])
def test_cpu_places_share_counters_under_reduce_but_not_the_schedules(strategy, counted):
    x = fluid.data("x", [None, 1])
    _, _, states = layers.auc(x, layers.cast(x, "int64"), num_thresholds=15)
    loss = layers.mean(layers.fc(x, 1))
    rate = layers.exponential_decay(1.0, 1, 0.5)
    fluid.optimizer.SGD(rate).minimize(loss)
    build = fluid.BuildStrategy()
    build.reduce_strategy = fluid.BuildStrategy.ReduceStrategy[strategy]
    program = fluid.CompiledProgram(fluid.default_main_program())
    program.with_data_parallel(loss.name, build, places=fluid.cpu_places(4))
    start()
    rates = [run(rate, program, x=np.ones((8, 1), "float32")).tolist() for _ in range(2)]
    assert rates == [[1] * 4, [0.5] * 4]
    assert stored(states[2].name).sum() == 2 * counted


def test_workers_load_in_this_process_where_there_is_no_fork(monkeypatch):
    class Numbers(list, fluid.io.Dataset):
        pass

    monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: ["spawn"])
    monkeypatch.delattr(multiprocessing, "get_context")
    with pytest.warns(UserWarning, match="cannot fork"):
        loader = fluid.io.DataLoader(Numbers(ROWS), None, PLACE, True, batch_size=2, num_workers=2)
    np.testing.assert_array_equal(np.array(next(iter(loader))[0][0]), ROWS)
    merged = paddle.reader.multiprocess_reader([lambda: [(1,), (3,)], lambda: [(2,)]])
    assert list(merged()) == [[1], [2], [3]]
