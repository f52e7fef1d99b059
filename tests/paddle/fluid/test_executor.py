import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from paddle.fluid.core import EnforceNotMet
from refluid.runtime import executable, prepare
from running import PLACE, run, sequences, start, store, stored


def test_a_fetched_loss_works_as_a_number():
    loss = run(layers.mean(fluid.data("x", [2])), x=np.float32([1, 2]))
    assert (loss.shape, float(loss), int(loss), "%.1f" % loss) == ((1,), 1.5, 1, "1.5")  # noqa: UP031
    assert not math.isnan(loss + loss)
    assert isinstance(np.mean(loss), np.float32)
    assert repr(loss) == "array([1.5], dtype=float32)"
    assert type(pickle.loads(pickle.dumps(loss))) is np.ndarray


def test_the_rows_of_a_fetched_column_work_as_numbers():
    column = run(fluid.data("x", [None, 1]) * 2, x=np.float32([[1], [2.5]]))
    assert [float(row) for row in column] == [2, 5]
    assert int((column + 1)[1]) == 6
    assert isinstance(column.sum(), np.float32)
    with pytest.raises(TypeError, match=r"shape \[2, 1\] is not one number"):
        float(column)


def test_a_fetched_column_of_ids_indexes_like_any_array():
    ids = run(layers.assign(fluid.data("x", [None, 1], "int64")), x=np.int64([[2], [0]]))
    assert np.arange(5, 8)[ids].tolist() == [[7], [5]]
    assert ["abc"[row] for row in ids] == ["c", "a"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((2, 4), "float32"), r"shape \[-1, 3\], but got \[2, 4\]"),
        (np.zeros(2, "float32"), r"shape \[-1, 3\], but got \[2\]"),
        (np.zeros((2, 3)), "float32, but got float64"),
        (np.array([["a"] * 3]), "dtype"),
        (fluid.LoDTensor(), "holds no data"),
        (None, "it is None"),
    ],
)
def test_a_wrong_feed_is_named(given, message):
    with pytest.raises(ValueError, match=f"the feed 'x' is wrong: .*{message}"):
        run(fluid.data("x", [None, 3]) * 2, x=given)


def test_feeds_may_be_views_or_read_only_and_results_are_copies():
    x, base = fluid.data("x", [None, 2]), sample(4, 2)
    frozen = base.copy()
    frozen.flags.writeable = False
    for given in (base[::-1], frozen, base):
        result = run(x, x=given)
        np.testing.assert_array_equal(result, given)
        assert not np.shares_memory(result, given)


def test_a_column_and_a_vector_stand_for_each_other():
    ids = fluid.data("ids", [None], "int64", lod_level=1)
    assert run(ids, ids=sequences(np.int64([[1], [2]]), [2])).shape == (2, 1)


def test_missing_and_misspelt_names_are_explained():
    out = layers.fc(fluid.data("pixels", [None, 3]), 2)
    x = sample(1, 3)
    with pytest.raises(EnforceNotMet, match=r"'fc_0.[wb]_0' has no value.*startup program"):
        run(out, pixels=x)
    start()
    with (
        pytest.warns(UserWarning, match="Did you mean 'pixels'"),
        pytest.raises(EnforceNotMet, match="needs 'pixels': it was not fed"),
    ):
        run(out, pixles=x)
    with pytest.raises(ValueError, match=r"Did you mean 'fc_0.w_0'"):
        run("fc0.w_0", pixels=x)


def test_a_failure_names_the_operator_its_inputs_and_the_line():
    rows = layers.embedding(fluid.data("ids", [None, 1], "int64"), [5, 2], param_attr="table")
    start()
    with pytest.raises(EnforceNotMet) as caught:
        run(rows, ids=np.int64([[1], [-3]]))
    reason, *details = str(caught.value).splitlines()
    assert reason.startswith("operator lookup_table: ") and "-3" in reason
    assert details == [
        "  W = table: float32[5, 2]",
        "  Ids = ids: int64[2, 1]",
        f"  built at {rows.op.ir.origin}",
    ]


def test_a_failed_step_changes_no_variable():
    counter = layers.create_global_var([1], 0, "float32", persistable=True, name="counter")
    layers.assign(counter + 1, counter)
    rows = layers.embedding(fluid.data("ids", [None, 1], "int64"), [5, 2], param_attr="table")
    fluid.optimizer.SGD(1.0).minimize(layers.mean(rows))
    start()
    before = stored("table")
    with pytest.raises(EnforceNotMet):
        run([], ids=np.int64([[9]]))
    np.testing.assert_array_equal(stored("table"), before)
    assert stored("counter") == 0


def test_optimizers_run_with_and_without_use_prune():
    loss = layers.mean(layers.fc(fluid.data("x", [None, 1]), 1, bias_attr="b"))
    step = fluid.optimizer.SGD(1.0).minimize(loss)
    executor, feed = start(), {"x": np.float32([[1]])}
    for fetches, use_prune, bias in (([], False, -1), ([loss], True, -2), ([loss, step], True, -3)):
        executor.run(feed=feed, fetch_list=fetches, use_prune=use_prune)
        assert stored("b") == bias


def test_a_handle_stays_live_and_set_may_change_the_shape():
    counter = layers.create_global_var([1], 0, "float32", persistable=True, name="counter")
    layers.assign(counter + 1, counter)
    start()
    handle = fluid.global_scope().find_var("counter").get_tensor()
    run([])
    assert np.array(handle).tolist() == [1]
    handle.set(np.float32([5, 6]), PLACE)
    assert run(counter).tolist() == [6, 7]


def test_one_plan_serves_scopes_with_different_values():
    doubled = layers.create_global_var([1], 0, "float32", persistable=True, name="w") * 2 + 1
    scopes = [fluid.Scope(), fluid.Scope()]
    for value, scope in enumerate(scopes):
        with fluid.scope_guard(scope):
            store("w", [value])
    executor = fluid.Executor(PLACE)
    order = [*scopes, scopes[0].new_scope()]
    assert [executor.run(fetch_list=doubled, scope=each)[0].item() for each in order] == [1, 3, 1]


def test_lod_flows_where_none_was_declared():
    out = layers.fc(layers.data("x", [2]), 3, act="tanh")
    feed = {"x": sequences(sample(3, 2), [2], [1, 2])}
    (result,) = start().run(feed=feed, fetch_list=[out], return_numpy=False)
    assert result.lod() == [[0, 2], [0, 1, 3]]


def test_plans_are_cached_up_to_a_limit():
    names = [(fluid.data(f"x{i}", [1]).name,) for i in range(executable.PLANS_A_PROGRAM + 1)]
    program = fluid.default_main_program().ir
    first = [prepare(program, each, each) for each in names]
    assert prepare(program, names[-1], names[-1]) is first[-1]
    assert prepare(program, names[0], names[0]) is not first[0]


def test_threads_share_a_plan():
    out = layers.fc(fluid.data("x", [None, 8]), 4, param_attr="w", bias_attr=False)
    start()
    inputs = [sample(rows, 8) for rows in range(1, 60)]
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(lambda x: run(out, x=x), inputs)):
            np.testing.assert_allclose(result, x @ stored("w"), atol=1e-5)


def test_names_never_become_code():
    name = "x'); raise SystemExit #\n"
    assert run(fluid.data(name, [1]) * 2, **{name: np.float32([2])}) == 4


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([[2, 2]], "add up to 4, but there are 3 rows"),
        ([[4, -1]], "length -1"),
        ([[1], [1, 2]], "covers 1 sequences"),
        ([1, 2], "list of lists"),
    ],
)
def test_a_bad_lod_is_refused(lengths, message):
    with pytest.raises(ValueError, match=message):
        fluid.create_lod_tensor(sample(3, 1), lengths, PLACE)


def test_lod_tensors_are_made_from_lists_and_survive_pickling():
    tensor = pickle.loads(pickle.dumps(fluid.create_lod_tensor([[4, 5], [6]], [[2, 1]], PLACE)))
    assert (np.array(tensor).tolist(), tensor.lod()) == ([[4], [5], [6]], [[0, 2, 3]])
    drawn = fluid.create_random_int_lodtensor([[20, 30]], [2], PLACE, 1, 2)
    assert (drawn.shape(), set(np.array(drawn).flat)) == ([50, 2], {1, 2})
