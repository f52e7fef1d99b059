"""What the tables cannot say about the layers that rearrange tensors."""

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from paddle.fluid.core import EnforceNotMet

DTYPES = ["bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8"]
EXECUTOR = fluid.Executor(fluid.CPUPlace())


@pytest.mark.parametrize("source", DTYPES)
def test_every_dtype_is_declared_fed_cast_and_fetched(source):
    fed = np.array([[0, 1, 100]]).astype(source)
    x = fluid.data("x", [None, 3], source)
    fetched = EXECUTOR.run(feed={"x": fed}, fetch_list=[layers.cast(x, to) for to in DTYPES])
    for dtype, got in zip(DTYPES, fetched, strict=True):
        np.testing.assert_array_equal(got, fed.astype(dtype), strict=True)


def test_random_subscripts_agree_with_numpy():
    generator, cube = np.random.default_rng(0), sample(4, 5, 6)
    x = fluid.data("x", cube.shape)

    def subscript(size):
        if generator.random() < 0.3:
            return generator.integers(-size, size)
        step = generator.choice([None, 1, 2, -1, -2])
        bounds = [None, *range(-size - 2, size + 2)]
        stop = generator.choice(bounds)
        return slice(generator.choice(bounds), None if stop == -1 else stop, step)

    items = [tuple(map(subscript, cube.shape)) for _ in range(400)]
    items = [item for item in items if cube[item].size]
    items += [np.s_[..., 1], np.s_[1, ..., ::-1], np.s_[0, ::-1]]
    parts = [x[item] for item in items]
    for item, part, got in zip(items, parts, EXECUTOR.run(feed={"x": cube}, fetch_list=parts)):
        np.testing.assert_array_equal(got, np.atleast_1d(cube[item]), str(item), strict=True)
        assert part.shape == got.shape


def test_an_empty_batch_passes_through():
    x, ids = fluid.data("x", [None, 4]), fluid.data("ids", [None, 1], "int64")
    results = [
        (layers.reshape(x, [0, -1, 2]), (0, 2, 2)),
        (layers.reshape(x, [-1, 2]), (0, 2)),
        (layers.flatten(x), (0, 4)),
        (layers.concat([x, x], 1), (0, 8)),
        (layers.split(x, 2)[1], (0, 2)),
        (layers.expand(x, [2, 2]), (0, 8)),
        (x[1:, ::-2], (0, 2)),
        (layers.gather(x, ids), (0, 4)),
        (layers.gather_nd(x, ids), (0, 4)),
        (layers.scatter(x, ids, x), (0, 4)),
        (layers.one_hot(ids, 3), (0, 3)),
        (layers.dropout(x, 0.5), (0, 4)),
        (layers.dropout(x, 0.5, seed=1), (0, 4)),
        (layers.sampling_id(x, seed=1), (0,)),
        (layers.gaussian_random_batch_size_like(x, [-1, 2], seed=1), (0, 2)),
    ]
    feed = {"x": np.zeros((0, 4), "float32"), "ids": np.zeros((0, 1), "int64")}
    fetched = EXECUTOR.run(feed=feed, fetch_list=[var for var, _ in results])
    assert [each.shape for each in fetched] == [shape for _, shape in results]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: layers.reshape(x, [5, -1]), EnforceNotMet, "cannot hold the 12 values"),
        (lambda x: layers.reshape(x, [-1, -1]), EnforceNotMet, "only one may be -1"),
        (lambda x: layers.reshape(x, [1, 1, 0]), EnforceNotMet, "an axis that X lacks"),
        (lambda x: layers.reshape(x, 12), TypeError, "must be a list"),
        (lambda x: layers.reshape(np.ones(2), [2]), TypeError, "must be a Variable"),
        (lambda x: layers.transpose(x, [0, 0]), EnforceNotMet, "each axis of X once"),
        (lambda x: layers.transpose(x, [0, 2]), ValueError, "does not order the axes"),
        (lambda x: layers.squeeze(x, [0]), EnforceNotMet, "must have size 1, not 3"),
        (lambda x: layers.concat([x, x[:2]], 1), EnforceNotMet, "equal on every axis but 1"),
        (lambda x: layers.concat([x, x.astype("int32")]), ValueError, "one dtype"),
        (lambda x: layers.split(x, 3), EnforceNotMet, "3 equal parts"),
        (lambda x: layers.split(x, [1, 2]), EnforceNotMet, r"cannot be cut into \[1, 2\]"),
        (lambda x: layers.unstack(x, num=2), EnforceNotMet, "has size 3"),
        (lambda x: layers.expand(x, [2]), EnforceNotMet, "2 positive numbers"),
        (lambda x: layers.crop(x, [2, 2], [2, 0]), EnforceNotMet, "does not fit"),
        (lambda x: layers.pad(x, [0, 0, -1, 0]), EnforceNotMet, "cannot be negative"),
        (lambda x: layers.pad(x, [0, 0, 1]), EnforceNotMet, "must be 4 sizes"),
        (lambda x: layers.one_hot(x, 3), TypeError, "must hold int32 or int64"),
        (lambda x: layers.dropout(x, 1.5), EnforceNotMet, "from 0 to 1"),
        (lambda x: x[3], EnforceNotMet, "takes nothing from axis 0"),
        (lambda x: x[None], TypeError, "unsqueeze"),
        (lambda x: x[[0, 1]], TypeError, "not list"),
    ],
)
def test_what_cannot_fit_is_refused_when_built(build, error, message):
    with pytest.raises(error, match=message):
        build(fluid.data("x", [3, 4]))


@pytest.mark.parametrize("bad", [-1, 2])
@pytest.mark.parametrize(
    "build",
    [
        layers.gather,
        layers.gather_nd,
        lambda x, ids: layers.scatter(x, ids, x),
        lambda x, ids: layers.scatter_nd_add(x, ids, x),
        lambda x, ids: layers.multiplex([x, x], ids),
        lambda x, ids: layers.one_hot(ids, 2),
    ],
)
def test_an_index_out_of_range_is_named(build, bad):
    out = build(fluid.data("x", [2, 3]), fluid.data("ids", [2, 1], "int64"))
    with pytest.raises(EnforceNotMet, match=rf"{bad} is outside the range \[0, 2\)"):
        EXECUTOR.run(feed={"x": sample(2, 3), "ids": np.array([[0], [bad]])}, fetch_list=[out])


def test_crop_takes_the_rest_of_an_axis_of_unknown_size():
    part = layers.crop(fluid.data("x", [None, 4]), [-1, 2], [0, 1])
    (got,) = EXECUTOR.run(feed={"x": sample(3, 4)}, fetch_list=[part])
    np.testing.assert_array_equal(got, sample(3, 4)[:, 1:3])


def test_a_variable_step_cannot_run_against_its_bounds():
    part = fluid.data("x", [3, 4])[:, 0 :: fluid.data("step", [1], "int32")]
    with pytest.raises(EnforceNotMet, match="a negative stride needs a start after the end"):
        EXECUTOR.run(feed={"x": sample(3, 4), "step": np.int32([-1])}, fetch_list=[part])
