import numpy as np
import pytest

import paddle.v2 as paddle
from cases import sample
from paddle.v2 import layer, networks, pooling
from v2_checks import LINEAR, check, dense, sequences, softmax

TO_SEQUENCE = layer.AggregateLevel.TO_SEQUENCE
POOLS = {
    "last": (layer.last_seq, lambda x: x[-1]),
    "first": (layer.first_seq, lambda x: x[0]),
    "max": (layer.pooling, lambda x: x.max(0)),
    "avg": (lambda x, **how: layer.pooling(x, pooling.Avg(), **how), lambda x: x.mean(0)),
    "sum": (lambda x, **how: layer.pooling(x, pooling.Sum(), **how), lambda x: x.sum(0)),
    "sqrt": (
        lambda x, **how: layer.pooling(x, pooling.SquareRootN(), **how),
        lambda x: x.sum(0) / len(x) ** 0.5,
    ),
    "index": (lambda x, **how: layer.pooling(x, pooling.Max(output_max_index=True), **how), None),
}
TWO, SEVEN, NESTED = [[1, 5, 3], [4, 2]], [[1, 2, 3, 4, 5, 6, 7]], [[[1, 2], [3]], [[4, 5]]]


@pytest.mark.parametrize(
    ("pool", "items", "options", "expected"),
    [
        ("last", TWO, {}, [3, 2]),
        ("first", TWO, {}, [1, 4]),
        ("max", TWO, {}, [5, 4]),
        ("index", TWO, {}, [1, 3]),
        ("avg", TWO, {}, [3, 3]),
        ("sum", TWO, {}, [9, 6]),
        ("sqrt", TWO, {}, [5.196, 4.243]),
        ("last", SEVEN, {"stride": 3}, [3, 6, 7]),
        ("sum", SEVEN, {"stride": 3}, [6, 15, 7]),
        ("first", SEVEN, {"stride": 3}, [1, 2, 5]),
        ("index", TWO, {"stride": 2}, [1, 2, 3]),
        ("avg", NESTED, {"agg_level": TO_SEQUENCE}, [1.5, 3, 4.5]),
        ("avg", NESTED, {}, [2, 4.5]),
        ("max", [[-2, -4], []], {}, [-2, 0]),
        ("last", [[], [2, 4]], {}, [0, 4]),
        ("first", [[], [2, 4, 5], []], {"stride": 2}, [2, 4]),
    ],
)
def test_worked_examples(pool, items, options, expected):
    output = POOLS[pool][0](dense("x", 1, 2 if items is NESTED else 1), **options)
    no_grad = ["x"] if pool == "index" else []
    check(output, [items], lambda: np.reshape(expected, (-1, 1)), no_grad=no_grad)


def test_the_bias_follows_the_pooling_even_of_an_empty_sequence():
    bias = paddle.attr.Param(initial_mean=10, initial_std=0)
    output = layer.pooling(dense("x", 1, 1), pooling.Sum(), bias_attr=bias)
    result = paddle.infer(output, paddle.parameters.create(output), [([2, 4],), ([],)])
    assert result.tolist() == [[16], [10]]


@pytest.mark.parametrize("pool", [name for name in POOLS if name != "index"])
@pytest.mark.parametrize("grouping", ["whole", "outer", "inner", "windows"])
def test_values_and_gradients_of_each_grouping(pool, grouping):
    build, reduce = POOLS[pool]
    parts = sequences(3, 5, 1, 2, 7)
    items, level, options, groups = [parts[:3], parts[3:]], 2, {}, parts
    if grouping == "outer":
        groups = [np.vstack(each) for each in items]
    elif grouping == "inner":
        options = {"agg_level": TO_SEQUENCE}
    else:
        items, level = parts, 1
    if grouping == "windows":
        options = {"stride": 3}
        cuts = [range((len(x) - 1) % 3 + 1 if pool == "first" else 3, len(x), 3) for x in parts]
        groups = [window for x, at in zip(parts, cuts) for window in np.split(x, list(at))]
    output = build(layer.fc(dense("x", 3, level), 2, LINEAR, bias_attr=False), **options)
    check(output, [items], lambda u: np.stack([reduce(group @ u) for group in groups]))


def test_windows_and_sub_sequences_give_sequences():
    windows = layer.pooling(dense("x", 1, 1), pooling.Sum(), stride=2)
    check(layer.last_seq(windows), [TWO], lambda: [[3], [6]])
    means = layer.pooling(dense("y", 1, 2), pooling.Avg(), agg_level=TO_SEQUENCE)
    check(layer.pooling(means, pooling.Avg()), [NESTED], lambda: [[2.25], [4.5]])


def test_impossible_poolings_are_refused():
    with pytest.raises(ValueError, match="a stride needs plain sequences"):
        layer.last_seq(dense("x", 1, 2), stride=2)
    with pytest.raises(ValueError, match="needs nested sequences"):
        layer.pooling(dense("x", 1, 1), agg_level=TO_SEQUENCE)
    with pytest.raises(ValueError, match="must be a sequence"):
        layer.first_seq(dense("x", 1))


def test_expand():
    rows, per_sample, nested = sample(2, 2), dense("x", 2), dense("nested", 1, 2)
    like = dense("like", 1, 1)
    output = layer.expand(per_sample, like, bias_attr=True)
    check(output, [rows, TWO], lambda c: rows[[0, 0, 0, 1, 1]] + c, no_grad=["like"])
    each = layer.last_seq(layer.expand(per_sample, nested), agg_level=TO_SEQUENCE)
    check(each, [rows, NESTED], lambda: rows[[0, 0, 1]], no_grad=["nested"])
    lasts = layer.last_seq(nested, agg_level=TO_SEQUENCE)
    spread = layer.expand(lasts, nested, expand_level=layer.ExpandLevel.FROM_SEQUENCE)
    check(spread, [NESTED], lambda: [[2], [2], [3], [5], [5]])


def test_seq_concat_and_seq_reshape():
    a, b = sequences(2, 1, 2), sequences(2, 3, 2, seed=1)
    joined = layer.seq_concat(dense("a", 2, 1), dense("b", 2, 1))
    rows = np.vstack([a[0], b[0], a[1], b[1]])
    check(joined, [a, b], lambda: rows)
    check(layer.last_seq(layer.seq_reshape(joined, 4)), [a, b], lambda: rows.reshape(4, 4)[[1, 3]])


def test_choosing_by_score():
    x, scores = dense("x", 1, 2), dense("scores", 1, 1)
    best = layer.kmax_seq_score(scores, beam_size=2)
    check(best, [[[0.1, 0.9], [0.3]]], lambda: [[1, 0], [0, -1]], no_grad=["scores"])
    chosen = layer.sub_nested_seq(x, best)
    check(
        chosen, [NESTED, [[0.1, 0.9], [0.3]]], lambda: [[3], [1], [2], [4], [5]], no_grad=["scores"]
    )
    starts = dense("starts", 2)
    tails = layer.seq_slice(scores, starts, None)
    check(
        layer.pooling(tails, pooling.Sum()),
        [TWO, [[2, 1], [0, -1]]],
        lambda: [[3], [8], [6]],
        no_grad=["starts"],
    )


def windows(x, before, after):
    rows = np.vstack([before, x, after])
    return np.stack([rows[t : t + len(before) + len(after) + 1].ravel() for t in range(len(x))])


ROWS, ZEROS = sequences(2, 4, 1, 3), np.zeros((2, 2))


def test_context_padding_is_learned_unless_it_is_refused():
    x = dense("x", 2, 1)
    learned = layer.mixed(input=layer.context_projection(x, 4))
    check(learned, [ROWS], lambda p: np.vstack([windows(each, p[:2], p[2:]) for each in ROWS]))
    ahead = layer.mixed(input=layer.context_projection(x, 3, 0, padding_attr=False))
    check(ahead, [ROWS], lambda: np.vstack([windows(each, ZEROS[:0], ZEROS) for each in ROWS]))


def test_sequence_conv_pool():
    def formula(u, c):
        return np.stack([np.tanh(windows(x, ZEROS[:1], ZEROS[:1]) @ u + c).max(0) for x in ROWS])

    check(networks.text_conv_pool(dense("x", 2, 1), 3, 5), [ROWS], formula)


def test_attention():
    x, state, states = dense("x", 2, 1), dense("state", 2), sample(3, 2)

    def attended(score):
        return np.stack([(softmax(score(x, s), 0) * x).sum(0) for x, s in zip(ROWS, states)])

    check(
        networks.simple_attention(x, -x, state),
        [ROWS, states],
        lambda u, v: attended(lambda x, s: np.tanh(s @ u - x) @ v),
    )
    check(
        networks.dot_product_attention(-x, x, state),
        [ROWS, states],
        lambda v: attended(lambda x, s: -x @ s[:, None] * v),
    )


def test_seq_reshape_applies_no_activation():
    output = layer.seq_reshape(dense("x", 2, 1), 1, paddle.activation.Relu())
    check(output, [[[[-1, 2]]]], lambda: [[-1], [2]])
