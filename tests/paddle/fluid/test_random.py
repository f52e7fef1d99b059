"""Initializers and random layers: their distributions, and what a seed repeats."""

import math

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from paddle._src.fluid.framework.emit import emit
from paddle.fluid import initializer, layers
from refluid.formats.program import encode_program
from refluid.ops.random import minstd

EXECUTOR = fluid.Executor(fluid.CPUPlace())
MATRIX, FILTERS = [100, 400], [40, 10, 10, 10]


@pytest.fixture(autouse=True)
def repeatable():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def first_values(rule, shape, dtype="float32"):
    weight = layers.create_parameter(shape, dtype, default_initializer=rule)
    return EXECUTOR.run(fluid.default_startup_program(), fetch_list=[weight.name])[0]


@pytest.mark.parametrize("seed", [0, 5])
@pytest.mark.parametrize(
    ("rule", "shape", "mean", "std", "reach"),
    [
        (initializer.Uniform(1.0, 4.0), MATRIX, 2.5, 1.5 / math.sqrt(3), 1.5),
        (initializer.Normal(1.0, 3.0), MATRIX, 1, 3, None),
        (initializer.TruncatedNormal(1.0, 3.0), MATRIX, 1, 3 * 0.87963, 6),
        (initializer.Xavier(), MATRIX, 0, math.sqrt(2 / 500), math.sqrt(6 / 500)),
        (initializer.Xavier(False), FILTERS, 0, math.sqrt(2 / 5000), None),
        (initializer.Xavier(False, fan_in=3, fan_out=5), MATRIX, 0, 0.5, None),
        (initializer.Xavier(False), [40000], 0, math.sqrt(1 / 40000), None),
        (initializer.MSRA(), FILTERS, 0, math.sqrt(2 / 1000), math.sqrt(6 / 1000)),
        (initializer.MSRA(False), MATRIX, 0, math.sqrt(2 / 100), None),
        (initializer.MSRA(False, fan_in=8), MATRIX, 0, 0.5, None),
    ],
)
def test_distribution(rule, shape, mean, std, reach, seed):
    fluid.default_startup_program().random_seed = seed
    values = first_values(rule, shape)
    assert values.mean() == pytest.approx(mean, abs=0.02 * std)
    assert values.std() == pytest.approx(std, rel=0.02)
    furthest = np.abs(values - mean).max()
    assert 0.99 * reach < furthest < 1.0001 * reach if reach else furthest > 3 * std


@pytest.mark.parametrize("seed", [0, 5])
def test_only_a_seed_makes_the_startup_program_repeat(seed):
    startup = fluid.default_startup_program()
    startup.random_seed = seed
    weight = layers.create_parameter([8], "float16")
    first, second = (EXECUTOR.run(startup, fetch_list=[weight.name])[0] for _ in range(2))
    assert first.dtype == "float16"
    assert np.array_equal(first, second) == bool(seed)


def test_the_engine_gives_the_value_that_the_cpp_standard_requires():
    assert minstd.states(1, 10000)[-1] == 399268537


@pytest.mark.parametrize(
    "array",
    [
        np.array([[0.1, -1e300, np.nan]]),
        np.array([2**60 + 1, -3]),
        np.array([True, False]),
        np.array([-3, 4], "int8"),
        np.array([[0.1, 2], [3, 4]], "float32").T,
    ],
)
def test_an_array_survives_initialising_and_saving(array):
    rule = initializer.NumpyArrayInitializer(array)
    weight = layers.create_parameter(array.shape, array.dtype, default_initializer=rule)
    saved = encode_program(fluid.default_startup_program().ir)
    (got,) = EXECUTOR.run(fluid.Program.parse_from_string(saved), fetch_list=[weight.name])
    np.testing.assert_array_equal(got, array, strict=True)


def test_an_array_of_another_size_keeps_its_shape():
    assert first_values(initializer.NumpyArrayInitializer(np.ones(3)), [2, 2]).tolist() == [1] * 3


def test_bilinear_filters_are_tents():
    tent = [0.25, 0.75, 0.75, 0.25]
    expected = np.broadcast_to(np.outer(tent, tent), [2, 1, 4, 4])
    np.testing.assert_array_equal(first_values(initializer.Bilinear(), [2, 1, 4, 4]), expected)
    with pytest.raises(ValueError, match="needs a shape"):
        first_values(initializer.Bilinear(), [2, 1, 4, 3])


def test_init_on_cpu_marks_constants_while_it_lasts():
    with initializer.init_on_cpu():
        assert first_values(initializer.Constant(3), [1]) == [3]
    assert fluid.default_startup_program().global_block().ops[0].attr("force_cpu")
    assert not initializer.force_init_on_cpu()


@pytest.mark.parametrize("count", [4000, 100_001])
@pytest.mark.parametrize(("kind", "kept"), [("downgrade_in_infer", 1), ("upscale_in_train", 1.25)])
def test_dropout_drops_its_share_and_masks_the_gradient_alike(count, kind, kept):
    x = layers.data("x", [count], append_batch_size=False, stop_gradient=False)
    out = layers.dropout(x, 0.2, dropout_implementation=kind)
    fetch, feed = [out, *fluid.gradients(out, x)], {"x": np.ones(count, "float32")}
    (first, grad), (second, _) = (EXECUTOR.run(feed=feed, fetch_list=fetch) for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, kept], rtol=1e-6)
    np.testing.assert_array_equal(grad, first)
    assert (first == 0).mean() == pytest.approx(0.2, abs=1.5 / math.sqrt(count))
    assert (first + second == 0).mean() == pytest.approx(0.04, abs=1 / math.sqrt(count))


def test_sampling_id_follows_the_probabilities():
    ids = layers.sampling_id(fluid.data("p", [None, 4]))
    shares = np.float32([0.1, 0, 0.6, 0.3])
    (got,) = EXECUTOR.run(feed={"p": np.tile(shares, [20000, 1])}, fetch_list=[ids])
    np.testing.assert_allclose(np.bincount(got) / len(got), shares, atol=0.015)


def test_random_crop_moves_between_items_and_runs_and_repeats_after_startup():
    image = np.arange(12, dtype="float32").reshape(3, 4)
    out = layers.random_crop(fluid.data("x", [None, 3, 4]), [2, 2], seed=3)

    def crops():
        return EXECUTOR.run(feed={"x": np.tile(image, [100, 1, 1])}, fetch_list=[out])[0]

    EXECUTOR.run(fluid.default_startup_program())
    first = crops()
    assert set(first[:, 0, 0]) == {0, 1, 2, 4, 5, 6}
    assert (first - first[:, :1, :1] == image[:2, :2]).all()
    assert not np.array_equal(crops(), first)
    EXECUTOR.run(fluid.default_startup_program())
    np.testing.assert_array_equal(crops(), first)


def test_shuffle_batch_says_where_each_row_went():
    rows = np.arange(40, dtype="float32").reshape(20, 2)
    inputs = {"X": layers.assign(rows), "Seed": layers.ones([1], "int64")}
    out, places, _ = emit("shuffle_batch", **inputs)
    shuffled, places = EXECUTOR.run(fetch_list=[out, places])
    assert not np.array_equal(shuffled, rows)
    np.testing.assert_array_equal(shuffled[places], rows)


@pytest.mark.parametrize("probability", [5e-6, 2.2e-5, 0.3, 0.7, 1 - 5e-6])
def test_dropout_does_not_round_its_probability(probability):
    count, runs = 2_000_000, 10
    kept = layers.dropout(layers.ones([count], "float32"), probability)
    dropped = sum(count - np.count_nonzero(EXECUTOR.run(fetch_list=[kept])[0]) for _ in range(runs))
    deviation = math.sqrt(count * runs * probability * (1 - probability))
    assert dropped == pytest.approx(count * runs * probability, abs=4 * deviation)
