"""What a table row cannot show: random draws, sparse gradients and refusals."""

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.errors import EnforceNotMet
from training_runs import started


def run(*fetches, **feed):
    return started().run(feed=feed, fetch_list=list(fetches))


def test_each_sample_comes_from_its_own_parameters():
    low, high = fluid.data("low", [None, 2]), fluid.data("high", [None, 2])
    draws = layers.Uniform(low, high).sample([2000], 1), layers.Normal(low, high).sample([2000], 1)
    assert [each.shape for each in draws] == [(2000, -1, 2)] * 2
    first = np.float32([[0, 1], [2, 3], [4, 5]])
    uniform, normal = run(*draws, low=first, high=first + 1)
    np.testing.assert_allclose([uniform.min(0), uniform.max(0)], [first, first + 1], atol=0.01)
    np.testing.assert_allclose([normal.mean(0), normal.std(0)], [first, first + 1], atol=0.3)


def test_samples_of_floats_have_only_the_shape_asked_for():
    [draws] = run(layers.Uniform(2.0, 3.0).sample([50, 2]))
    assert draws.shape == (50, 2)
    assert 2 <= draws.min() < draws.max() <= 3


def test_unseeded_draws_are_in_range_and_new_at_each_run():
    fetches = layers.randint(3, shape=[200]), layers.randperm(50), layers.randn([20])
    first, second = run(*fetches), run(*fetches)
    assert set(first[0]) == {0, 1, 2}
    assert sorted(first[1]) == list(range(50))
    assert all((one != other).any() for one, other in zip(first, second))


@pytest.mark.parametrize(("ids", "want"), [([3, 1, 3], [1, 6]), ([3, 1, 2], [3, 1, 2])])
def test_the_rows_of_a_sparse_gradient(ids, want):
    fed = fluid.data("ids", [None, 1], "int64")
    rows = layers.embedding(fed, [5, 1], is_sparse=True) * layers.cast(fed, "float32")
    [(_, grad)] = fluid.backward.append_backward(layers.reduce_sum(rows))
    parts = map(layers.get_tensor_from_selected_rows, (grad, layers.merge_selected_rows(grad)))
    got = run(*parts, ids=np.int64(ids)[:, None])
    assert [each.ravel().tolist() for each in got] == [ids, want]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: layers.clamp(x), AssertionError),
        (lambda x: layers.clamp(x, 1), TypeError),
        (lambda x: layers.crop_tensor(x, [0, 1]), ValueError),
        (lambda x: layers.crop_tensor(x, [1, 1], [-1, 0]), ValueError),
        (lambda x: layers.trace(x, dim1=1, dim2=-1), AssertionError),
        (lambda x: layers.unique_with_counts(x), ValueError),
        (lambda x: layers.get_tensor_from_selected_rows(x), TypeError),
        (lambda x: layers.Normal(x, 1.0), ValueError),
        (lambda x: layers.randint(2, 2), ValueError),
        (lambda x: layers.eye(2, batch_shape=[0]), TypeError),
        (lambda x: layers.cross(x, x), EnforceNotMet),
    ],
)
def test_bad_arguments_are_refused(call, error):
    with pytest.raises(error):
        call(fluid.data("x", [2, 2]))


def test_unbind_takes_an_axis_of_unknown_size():
    x = fluid.data("x", [None, 2])
    rows = [x.block.create_var(dtype="float32") for _ in range(2)]
    x.block.append_op(type="unbind", inputs={"X": x}, outputs={"Out": rows})
    np.testing.assert_array_equal(run(*rows, x=np.float32([[1, 2], [3, 4]])), [[1, 2], [3, 4]])
