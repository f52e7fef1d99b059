"""The static backward pass of windows, cosines and rearranged sequences, against the tape."""

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.errors import EnforceNotMet
from running import planned_types, run, sequences, start
from tape_checks import assert_as_the_tape, gradients, randomize, source

# The second is shared among threads.
BATCHES = [3, 0, 1, 6], [700, 2, 0, 900], [0, 0]


def random_sequences(rng, width, *lengths):
    return sequences(rng.normal(size=(sum(lengths[-1]), width)).astype("f"), *lengths)


def static(out, *inputs, feeds=()):
    fetches = [out, *gradients(out, *inputs)]
    assert "run_tape" not in planned_types(fetches, [each.name for each in (*inputs, *feeds)])
    return fetches


@pytest.mark.parametrize(("length", "start"), [(1, 0), (3, -1), (4, -2), (2, 3), (5, -7)])
@pytest.mark.parametrize("pooled", [False, True])
def test_sequence_conv(length, start, pooled):
    x = source("x", 19)
    out = layers.sequence_conv(x, 7, length, padding_start=start, act="tanh")
    fetches = static(layers.sequence_pool(out, "max", pad_value=2.0) if pooled else out, x)
    randomize(rng := np.random.default_rng(length))
    for lengths in BATCHES:
        feed = {"x": random_sequences(rng, 19, lengths)}
        assert_as_the_tape(fetches, feed, ["unfold_sequence_convs"])


def test_large_filters_keep_their_sparse_gradient_but_only_in_training():
    x = source("x", 200)
    out = fluid.nets.sequence_conv_pool(x, 200, 3)
    assert planned_types([out], ["x"]) == ["sequence_unfold", "fc", "sequence_pool"]
    fetches = gradients(out, x)
    assert "sequence_conv_max" in planned_types(fetches, ["x"])
    randomize(rng := np.random.default_rng(0))
    assert_as_the_tape([out, *fetches], {"x": random_sequences(rng, 200, BATCHES[0])})


@pytest.mark.parametrize("pooled", [False, True])
def test_an_unfolded_convolution_is_named_in_its_errors(pooled):
    out = layers.sequence_conv(source("x", 4), 7, 3)
    out = layers.sequence_pool(out, "max") if pooled else out
    start()
    with pytest.raises(EnforceNotMet, match="sequence_conv: it needs sequences"):
        run(out, x=np.ones((2, 4), "float32"))


@pytest.mark.parametrize(("width", "future"), [(1, 0), (19, 2), (40, 9)])
def test_row_conv(width, future):
    x = source("x", width)
    fetches = static(layers.row_conv(x * 2, future), x)
    randomize(rng := np.random.default_rng(width))
    for lengths in BATCHES:
        assert_as_the_tape(fetches, {"x": random_sequences(rng, width, lengths)})


@pytest.mark.parametrize("shape", [(1,), (37,), (3, 5)])
@pytest.mark.parametrize(("rows", "others"), [(1, 1), (6, 6), (6, 1), (2000, 2000), (2000, 1)])
def test_cos_sim(shape, rows, others):
    x, y = source("x", *shape, lod_level=0), source("y", *shape, lod_level=0)
    out = layers.cos_sim(x * 2, y) + layers.reduce_sum(layers.flatten(x), 1, keep_dim=True)
    rng = np.random.default_rng(rows)
    feed = {"x": rng.normal(size=(rows, *shape)), "y": 3 + rng.random((others, *shape))}
    feed = {name: values.astype("f") for name, values in feed.items()}
    fetches = static(out, x, y)
    assert_as_the_tape(fetches if shape != (1,) else fetches[:2], feed)


def test_cos_sim_of_zeros_and_nan():
    x, y = source("x", 3, lod_level=0), source("y", 3, lod_level=0)
    out = layers.cos_sim(x * 2, y)
    fetches = [out, *fluid.gradients(layers.reduce_sum(out), [x, y])]
    feed = {"x": np.float32([[0, 0, 0], [1, np.nan, 2], [1, 2, 3]]), "y": np.eye(3, dtype="f")}
    assert_as_the_tape(fetches, feed)


def test_sequence_reverse():
    x = source("x", 5)
    fetches = static(layers.sequence_reverse(x) * x + x, x)
    for lengths in BATCHES:
        assert_as_the_tape(fetches, {"x": random_sequences(np.random.default_rng(0), 5, lengths)})


@pytest.mark.parametrize("form", ["rows", "sequences", "outer", "as"])
def test_sequence_expand(form):
    x = source("x", 5, lod_level=int(form in ("sequences", "as")))
    y = fluid.data("y", [None, 1], lod_level=2)
    if form == "as":
        out = layers.sequence_expand_as(x, y)
    else:
        out = layers.sequence_expand(x, y, 0 if form == "outer" else -1)
    rng = np.random.default_rng(0)
    feeds = {"rows": [4], "sequences": [2, 1, 0, 3], "outer": [2], "as": [1, 3]}
    given = random_sequences(rng, 5, feeds[form])
    feed = {"x": given if x.lod_level else np.array(given)}
    feed["y"] = random_sequences(rng, 1, [3, 1], BATCHES[0])
    assert_as_the_tape(static(out, x, feeds=[y]), feed)


def test_sequence_concat_of_an_input_that_comes_twice():
    x, y = source("x", 5), source("y", 5)
    joined = layers.sequence_concat([x, y, x])
    fetches = static(layers.row_conv(joined, 2), x, y)
    randomize(rng := np.random.default_rng(0))
    feed = {"x": random_sequences(rng, 5, BATCHES[0]), "y": random_sequences(rng, 5, [0, 0, 4, 2])}
    assert_as_the_tape(fetches, feed)


@pytest.mark.parametrize("steps", [None, 9])
def test_padding_and_unpadding(steps):
    x = source("x", 5)
    batch, lengths = layers.sequence_pad(x, layers.ones([1], "float32"), steps)
    mixed = layers.tanh(batch) + layers.reduce_sum(batch, 1, keep_dim=True)
    fetches = static(layers.sequence_unpad(mixed, lengths), x)
    assert_as_the_tape(fetches, {"x": random_sequences(np.random.default_rng(0), 5, BATCHES[0])})


def test_unpadding_a_matrix():
    x, lengths = source("x", 4, lod_level=0), fluid.data("lengths", [None], "int64")
    fetches = static(layers.sequence_unpad(x, lengths), x, feeds=[lengths])
    rows = np.random.default_rng(0).normal(size=(3, 4)).astype("f")
    assert_as_the_tape(fetches, {"x": rows, "lengths": np.int64([4, 0, 2])})
