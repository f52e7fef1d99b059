"""The static backward pass of recurrences, pooling and the CRF, against the references' tape."""

from functools import partial

import numpy as np
import pytest

import paddle.fluid as fluid
import tape_checks
from paddle.fluid import layers
from refluid.errors import EnforceNotMet
from running import (
    assert_pass_changes_nothing,
    planned_types,
    run,
    sequences,
    start,
    store,
    stored,
)
from tape_checks import gradients, randomize, source

POOL_TYPES = "average", "sum", "sqrt", "max", "first", "last"
assert_as_the_tape = partial(
    tape_checks.assert_as_the_tape, passes=["keep_gates", "project_unique_ids"]
)


def random_direction(rng, kind, x, size, projects, inputs):
    def flag():
        return bool(rng.integers(2))

    def attr():
        return fluid.ParamAttr(trainable=rng.random() < 0.8)

    width = size * (3 if kind == "gru" else 4)
    if projects:
        x = layers.fc(x, width, param_attr=attr(), bias_attr=flag() and attr())
    names = ["h_0", "c_0"][: 1 + (kind == "lstm")] if flag() else []
    given = {name: source(f"{name}{len(inputs)}", size, lod_level=0) for name in names}
    inputs += given.values()
    given |= {"is_reverse": flag(), "param_attr": attr(), "bias_attr": attr()}
    if kind == "gru":
        return layers.dynamic_gru(x, size, origin_mode=flag(), **given)
    return layers.dynamic_lstm(x, width, use_peepholes=flag(), **given)[0]


@pytest.mark.parametrize("seed", range(24))
def test_a_recurrent_layer(seed):
    rng = np.random.default_rng(seed)
    kind, size, projects = ("gru", "lstm")[seed % 2], int(rng.choice([1, 5, 16, 70])), seed % 3
    depth = int(rng.choice([1, 9])) if projects else size * (3 if kind == "gru" else 4)
    inputs = [x := source("x", depth)]
    ways = [
        random_direction(rng, kind, x, size, projects, inputs) for _ in range(1 + seed % 4 // 2)
    ]
    fetches = gradients(layers.concat(ways, 1) if len(ways) > 1 else ways[0], *inputs)
    lengths = [3, *rng.integers(0, 6, rng.choice([0, 3, 100, 190])).tolist()]
    feed = {each.name: rng.normal(size=(len(lengths), size)).astype("f") for each in inputs[1:]}
    feed["x"] = sequences(rng.normal(size=(sum(lengths), depth)).astype("f"), lengths)
    assert "run_tape" not in planned_types(fetches, feed)
    randomize(rng)
    assert_as_the_tape(fetches, feed)


def test_no_gradient_comes_back_through_the_cells():
    x = source("x", 8)
    hidden, cell = layers.dynamic_lstm(x, 8)
    fetches = gradients(layers.concat([hidden, layers.fc(cell, 3)], 1), x)
    randomize(rng := np.random.default_rng(0))
    assert_as_the_tape(fetches, {"x": sequences(rng.normal(size=(5, 8)).astype("f"), [2, 3])})


def test_the_tape_keeps_a_layer_that_it_reaches_first():
    x = source("x", 6)
    fetches = gradients(layers.cumsum(layers.dynamic_gru(x, 2), 1), x)
    randomize(rng := np.random.default_rng(0))
    assert_as_the_tape(fetches, {"x": sequences(rng.normal(size=(5, 6)).astype("f"), [2, 3])})


@pytest.mark.parametrize("pool_type", POOL_TYPES)
def test_pooling_with_ties_gaps_and_nesting(pool_type):
    x = source("x", 19, lod_level=2)
    pooled = layers.sequence_pool(x, pool_type, pad_value=0.5)
    fetches = [pooled, *gradients(pooled, x)]
    assert "run_tape" not in planned_types(fetches, ["x"])
    for lengths in [2, 0, 5, 1], [700, 0, 1, 900]:
        rows = np.random.default_rng(0).integers(-3, 4, (sum(lengths), 19)) / 64
        assert_as_the_tape(fetches, {"x": sequences(rows.astype("f"), [3, 1], lengths)})


@pytest.mark.parametrize("pool_type", POOL_TYPES)
def test_pooling_keeps_nan_in_its_own_sequence(pool_type):
    x = source("x", 3)
    pooled = layers.sequence_pool(x, pool_type)
    rows = np.arange(15, dtype="float32").reshape(5, 3)
    rows[:2, 1] = np.nan
    assert_as_the_tape([pooled, *gradients(pooled, x)], {"x": sequences(rows, [2, 3])})


def embedded(kind, sparse, **options):
    ids = fluid.data("words", [None, 1], "int64", lod_level=1)
    x = layers.embedding(ids, [900, 64], is_sparse=sparse, param_attr="table", **options)
    if kind == "lstm":
        return layers.dynamic_lstm(layers.fc(x, 20), 20)[0]
    ways = [layers.dynamic_gru(layers.fc(x, 99), 33, is_reverse=r) for r in (False, True)]
    return layers.concat(ways, 1)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_words_that_come_again_are_projected_once(kind, sparse):
    out = embedded(kind, sparse, padding_idx=2)
    fetches = [out, *gradients(out)]
    assert "unique_ids" in planned_types(fetches, ["words"])
    randomize(rng := np.random.default_rng(0))
    for lengths in [1], [4, 0, 3], rng.integers(0, 9, 70).tolist(), [9] * 120, [0]:
        assert_as_the_tape(
            fetches,
            {"words": column(rng.integers(0, sum(lengths) // 2 + 3, sum(lengths)), lengths)},
        )
    with pytest.raises(EnforceNotMet, match="lookup_table: the id -7 is out"):
        run(fetches[1:], words=column([1, -7, 1, 3, 2**62]))


def test_a_sparse_gradient_that_is_looked_into_keeps_a_row_for_each_word():
    grad = gradients(embedded("lstm", sparse=True))[1]
    start()
    assert run(layers.get_tensor_from_selected_rows(grad), words=column(WORDS)).shape == (5, 64)


def crf(emission):
    tags = fluid.data("tags", [None, 1], "int64", lod_level=1)
    return layers.linear_chain_crf(emission, tags, fluid.ParamAttr("moves"))


@pytest.mark.parametrize(("tags", "spread"), [(2, 1), (21, 1), (70, 1), (5, 100)])
def test_the_crf(tags, spread):
    x = source("x", tags)
    fetches = gradients(crf(x), x)
    assert "run_tape" not in planned_types(fetches, ["x", "tags"])
    start()
    rng = np.random.default_rng(tags)
    store("moves", rng.uniform(0, spread, (tags + 2, tags)))
    for lengths in [2, 0, 1], rng.integers(0, 9, 40).tolist():
        rows = rng.normal(size=(sum(lengths), tags)).astype("f")
        labels = rng.integers(0, tags, (sum(lengths), 1))
        assert_as_the_tape(
            fetches, {"x": sequences(rows, lengths), "tags": sequences(labels, lengths)}
        )


def tagger_loss():
    words = layers.embedding(fluid.data("words", [None, 1], "int64", lod_level=1), [9, 6])
    ways = [layers.dynamic_gru(layers.fc(words, 12), 4, is_reverse=r) for r in (False, True)]
    loss = layers.mean(crf(layers.fc(layers.concat(ways, 1), 3)))
    fluid.optimizer.Adam(0.01).minimize(loss)
    return loss


def column(values, lengths=(2, 3)):
    return sequences(np.array(values)[:, None], list(lengths))


WORDS, TAGS = [8, 0, 3, 3, 1], [0, 2, 1, 1, 2]


@pytest.mark.parametrize("name", ["keep_gates", "expand_vjps", "make_command_buffers"])
def test_a_tagger_trains_the_same_without_a_pass(name):
    feed = {"words": column(WORDS), "tags": column(TAGS)}
    assert_pass_changes_nothing(name, [tagger_loss()], feed, steps=3)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        (column([0, 2, 3, 1, 2]), "the label 3 is out"),
        (column(TAGS, (3, 2)), ".*differ in lengths"),
    ],
)
def test_bad_tags_are_named_and_update_nothing(tags, message):
    loss = tagger_loss()
    start()
    before = stored("moves")
    with pytest.raises(EnforceNotMet, match=f"linear_chain_crf: {message}"):
        run(loss, words=column(WORDS), tags=tags)
    np.testing.assert_array_equal(stored("moves"), before)


@pytest.mark.parametrize("width", [6, 64])
def test_an_error_shows_the_inputs_of_a_layer_as_the_user_gave_them(width):
    words = layers.embedding(fluid.data("words", [None, 1], "int64", lod_level=1), [9, width])
    out = layers.dynamic_gru(layers.fc(words, 12), 4, h_0=fluid.data("first", [None, 4]))
    fetches = gradients(out)
    start()
    shown = rf"operator gru: h0 .*\[5, {width}\] in 2 sequences.*H0 = first.*{__name__}.py"
    with pytest.raises(EnforceNotMet, match="(?s)" + shown):
        run(fetches, words=column(WORDS), first=np.zeros((3, 4), "float32"))
