import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.backends.cpu import scan as kernel
from refluid.errors import EnforceNotMet
from refluid.ops.sequence.row_attention import attend, attend_query_grad, attend_source_grads
from running import (
    assert_pass_changes_nothing,
    run,
    sequences,
    start,
    store,
    stored,
)

WIDTH = 20


@pytest.fixture
def launches(monkeypatch):
    """The number of steps in each native scan."""
    found, replay = [], kernel.replay_in_turn
    monkeypatch.setattr(
        kernel,
        "replay_in_turn",
        lambda steps, bases, lanes: (
            found.append(np.bincount(lanes).max()) or replay(steps, bases, lanes)
        ),
    )
    return found


def rows(name, width=WIDTH, lod_level=0):
    return trained(fluid.data(name, [None, width], lod_level=lod_level))


def trained(x):
    x.stop_gradient = False
    return x


def dynamic(cell, inputs, initial):
    rnn = layers.DynamicRNN()
    with rnn.block():
        steps = [rnn.step_input(x) for x in inputs]
        states = [rnn.memory(init=each, need_reorder=True) for each in initial]
        _finish(rnn, cell, steps, states)
    return rnn.outputs


def static(cell, inputs, initial):
    rnn = layers.StaticRNN()
    with rnn.step():
        steps = [rnn.step_input(x) for x in inputs]
        _finish(rnn, cell, steps, [rnn.memory(init=each) for each in initial])
    return rnn.outputs


def _finish(rnn, cell, steps, states):
    updates, outputs = cell(*steps, *states)
    for state, new in zip(states, updates, strict=True):
        rnn.update_memory(state, new)
    rnn.output(*outputs)


def dense(x, name, width=WIDTH):
    return layers.fc(x, width, param_attr=name, bias_attr=False)


def lstm(x, hidden, cell):
    i, j, f, o = layers.split(layers.fc([x, hidden], 4 * WIDTH), 4, 1)
    cell = cell * layers.sigmoid(f) + layers.sigmoid(i) * layers.tanh(j)
    hidden = layers.tanh(cell) * layers.sigmoid(o)
    return [hidden, cell], [hidden]


def squares(outs):
    return layers.sums([layers.reduce_sum(layers.square(out)) for out in outs])


# Each takes two matrices, in a program and in NumPy.
STEPS = [
    (lambda a, b: a + b, lambda a, b: a + b),
    (lambda a, b: a * layers.sigmoid(b), lambda a, b: a / (1 + np.exp(-b))),
    (lambda a, b: 1 - a, lambda a, b: 1 - a),
    (lambda a, b: layers.assign(a), lambda a, b: a),
    (lambda a, b: layers.tanh(dense(a, "u")), lambda a, b: np.tanh(a @ VALUES["u"])),
    (lambda a, b: dense(a, "u") - dense(b, "u"), lambda a, b: (a - b) @ VALUES["u"]),
    (
        lambda a, b: dense(layers.concat([a, b], 1), "v"),
        lambda a, b: np.hstack([a, b]) @ VALUES["v"],
    ),
    (lambda a, b: a * dense(b, "gate", 1), lambda a, b: a * (b @ VALUES["gate"])),
    (lambda a, b: a * parameter("peephole"), lambda a, b: a * VALUES["peephole"]),
    (
        lambda a, b: layers.concat(layers.split(a, [3, -1], 1)[::-1], 1),
        lambda a, b: np.roll(a, -3, 1),
    ),
]
SHAPES = {"u": (WIDTH, WIDTH), "v": (2 * WIDTH, WIDTH), "gate": (WIDTH, 1), "peephole": (WIDTH,)}
VALUES = {}


def parameter(name):
    return layers.create_parameter(SHAPES[name], "float32", attr=name)


def random_cell(random, states):
    """A function that gives the cell for programs, or for NumPy."""
    given = 2 + states
    picks = [(random.randint(len(STEPS)), *random.randint(given + n, size=2)) for n in range(8)]
    updates, outputs = (random.randint(given + len(picks), size=n) for n in (states, 2))

    def cell(form, *values):
        values = list(values)
        for step, a, b in picks:
            values.append(STEPS[step][form](values[a], values[b]))
        tanh = (layers.tanh, np.tanh)[form]
        new = [tanh(values[each] + values[0]) for each in updates[:1]]
        new += [values[each] for each in updates[1:]]
        return new, [values[-1] + values[2], *(values[each] for each in outputs)]

    return cell


def in_numpy(cell, lengths):
    outputs, row = [], 0
    for sequence, length in enumerate(lengths):
        states = [VALUES[name][[sequence]] for name in VALUES if name.startswith("h")]
        for at in range(row, row + length):
            states, step = cell(1, VALUES["x"][[at]], VALUES["y"][[at]], *states)
            outputs.append(step)
        row += length
    return [np.vstack(each) for each in zip(*outputs)]


@pytest.mark.parametrize("seed", range(12))
def test_random_cells_and_their_gradients_match_numpy(seed, launches):
    random = np.random.RandomState(seed)
    lengths = [[3, 0, 5, 1, 3], [1], [4, 4, 4], [0, 2, 1]][seed % 4]
    is_static, firsts = seed % 4 == 2, [f"h{i}" for i in range(1 + seed % 3)]
    cell = random_cell(random, len(firsts))
    shapes = dict.fromkeys("xy", (sum(lengths), WIDTH)) | dict.fromkeys(
        firsts, (len(lengths), WIDTH)
    )
    VALUES.clear()
    VALUES.update({name: random.randn(*shape) / 4 for name, shape in (shapes | SHAPES).items()})
    feed = {name: np.float32(VALUES[name]) for name in shapes}
    given = [rows(name, lod_level=int(name in "xy" and not is_static)) for name in shapes]
    inputs = given[:2]
    if is_static:
        inputs = [layers.transpose(layers.reshape(x, [3, 4, WIDTH]), [1, 0, 2]) for x in inputs]
    else:
        feed |= {name: sequences(feed[name], lengths) for name in "xy"}
    outs = (static if is_static else dynamic)(lambda *values: cell(0, *values), inputs, given[2:])
    if is_static:
        outs = [layers.reshape(layers.transpose(out, [1, 0, 2]), [-1, WIDTH]) for out in outs]
    sources = [*given, *fluid.default_main_program().all_parameters()]
    grads = {x.name: g for x, g in zip(sources, fluid.gradients(squares(outs), sources)) if g}
    fetches = [*outs, *grads.values()]
    executor = start()
    for each in sources[len(given) :]:
        store(each.name, VALUES[each.name])
    found = list(map(np.array, executor.run(feed=feed, fetch_list=fetches, return_numpy=False)))
    assert launches == [max(lengths)] * 2
    np.testing.assert_allclose(found[:3], in_numpy(cell, lengths), rtol=1e-4, atol=1e-5)
    by_name = dict(zip(grads, found[3:]))
    for name, values in list(VALUES.items()):
        direction, losses = random.randn(*values.shape), []
        for distance in 1e-6, -1e-6, 0:
            VALUES[name] = values + distance * direction
            losses.append(np.square(in_numpy(cell, lengths)).sum())
        slope = np.sum(by_name.get(name, 0) * direction)
        np.testing.assert_allclose(slope, (losses[0] - losses[1]) / 2e-6, rtol=1e-3, atol=1e-3)


def stopped(x):
    x.stop_gradient = True
    return x


def sliced(x, hidden, cell):
    gates = layers.fc(layers.concat([x, hidden], 1), 3 * WIDTH)
    i, j, f = (layers.slice(gates, [1], [n * WIDTH], [(n + 1) * WIDTH]) for n in range(3))
    cell = cell * layers.sigmoid(f) + layers.sigmoid(i) * layers.tanh(j)
    return [layers.tanh(cell), cell], [cell]


def gru(x, hidden, other, **attrs):
    new, reset, gates = layers.gru_unit(
        layers.fc([x, other], 3 * WIDTH), hidden, 3 * WIDTH, **attrs
    )
    return [new, new * reset], [new, gates]


def lstm_unit(x, hidden, cell):
    hidden, cell = layers.lstm_unit(x, hidden, cell, forget_bias=0.5)
    return [hidden, cell], [hidden]


CELLS = {
    "gru_unit": gru,
    "the first gru_unit": lambda *values: gru(*values, origin_mode=True, bias_attr=False),
    "lstm_unit": lstm_unit,
    "a seeded dropout": lambda x, a, b: lstm(x, layers.dropout(a, 0.4, seed=3), b),
    "lstm": lstm,
    "sliced": sliced,
    "an unread part": lambda x, a, b: lstm(x, a, layers.split(dense(b, "w", 23), [3, -1], 1)[1]),
    "a softmax": lambda x, a, b: (lstm(x, a, b)[0], [layers.fc(a + b, 35, act="softmax")]),
    "normalized": lambda x, a, b: lstm(x, layers.layer_norm(a), layers.layer_norm(a + b)),
    "truncated": lambda x, a, b: lstm(x, stopped(a * 2), b),
    "an output without a gradient": lambda x, a, b: (lstm(x, a, b)[0], [a, stopped(b * a)]),
    "a function of weights": lambda x, a, b: lstm(x, a, b * layers.tanh(parameter("peephole"))),
}


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize("kind", ["dynamic", "static", "reversed"])
def test_training_is_the_same(kind, name, launches):
    first = layers.fc(rows("first", 3), WIDTH)
    feed = {"first": sample(3, 3)}
    if kind == "dynamic":
        outs = dynamic(CELLS[name], [layers.fc(rows("x", 5, 1), 4)], [first, first])
        feed["x"] = sequences(sample(8, 5), [2, 5, 1])
    else:
        outs = static(CELLS[name], [layers.fc(fluid.data("x", [5, None, 5]), 4, 2)], [first, first])
        ops = fluid.default_main_program().global_block().ops
        next(op for op in ops if op.type == "recurrent")._set_attr("reverse", kind == "reversed")
        feed["x"] = sample(5, 3, 5)
    loss = squares(outs)
    fluid.optimizer.SGD(0.01).minimize(loss)
    assert_pass_changes_nothing("scan_loops", [loss, layers.reduce_sum(outs[-1], 1)], feed)
    assert launches == [5] * 4


@pytest.mark.parametrize("is_static", [False, True])
def test_a_row_for_each_sequence_may_come_from_outside(is_static, launches):
    context = layers.fc(rows("context", 3), WIDTH)
    x = fluid.data("x", [4, None, WIDTH]) if is_static else rows("x", lod_level=1)
    rnn = layers.StaticRNN() if is_static else layers.DynamicRNN()
    with rnn.step() if is_static else rnn.block():
        step = rnn.step_input(x)
        own = context if is_static else rnn.static_input(context)
        state = (
            rnn.memory(shape=[-1, WIDTH], batch_ref=step)
            if is_static
            else rnn.memory(shape=[WIDTH])
        )
        _finish(
            rnn,
            lambda x, h: ([new := layers.tanh(dense(h, "u") + own * x)], [new]),
            [step],
            [state],
        )
    loss = squares(rnn.outputs)
    fluid.optimizer.SGD(0.01).minimize(loss)
    x = sample(4, 3, WIDTH) if is_static else sequences(sample(7, WIDTH), [1, 4, 2])
    assert_pass_changes_nothing("scan_loops", [loss], {"x": x, "context": sample(3, 3)})
    assert launches == [4] * 4


@pytest.mark.parametrize(("width", "lanes"), [(256, 3), (600, 1)])
def test_threads_take_sequences_or_share_the_steps(width, lanes, launches, monkeypatch):
    def cell(x, hidden):
        return [new := layers.tanh(layers.fc([x, hidden], width))], [new]

    found, replay = set(), kernel.replay_in_turn
    monkeypatch.setattr(
        kernel, "replay_in_turn", lambda *given: found.update(given[2]) or replay(*given)
    )
    loss = layers.mean(dynamic(cell, [rows("x", lod_level=1)], [rows("first", width)])[0])
    fluid.optimizer.SGD(1.0).minimize(loss)
    lengths = [1, 9, 30] * 8 + [40, 0]
    feed = {"x": sequences(sample(sum(lengths), WIDTH), lengths), "first": sample(26, width)}
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert_pass_changes_nothing("scan_loops", [loss], feed)
    finally:
        torch.set_num_threads(before)
    assert launches == [40] * 4 and len(found) == lanes


def test_inference_sees_new_weights_and_keeps_nan_to_its_sequence(launches):
    (out,) = dynamic(
        lambda x, h: ([new := x + dense(h, "u")], [new]), [rows("x", lod_level=1)], [rows("h")]
    )
    executor, x = start(), np.ones((5, WIDTH), "float32")
    x[1] = np.nan
    feed = {"x": sequences(x, [3, 2]), "h": np.ones((2, WIDTH), "float32")}
    for factor in 1, 2:
        store("u", np.eye(WIDTH) * factor)
        (found,) = executor.run(feed=feed, fetch_list=[out], return_numpy=False)
        first = 1 + factor
        assert found.recursive_sequence_lengths() == [[3, 2]]
        np.testing.assert_equal(
            np.array(found)[:, 0], [first, np.nan, np.nan, first, 1 + first * factor]
        )
    assert launches == [3, 3]


@pytest.mark.parametrize("is_static", [False, True])
def test_the_unread_last_value_of_a_memory_spoils_no_gradient(is_static, launches):
    x = trained(fluid.data("x", [3, 2, 1])) if is_static else rows("x", 1, 1)
    first = rows("first", 1)
    (out,) = (static if is_static else dynamic)(
        lambda x, h: ([dense(h * x, "u", 1)], [h * 2]), [x], [first]
    )
    weight = fluid.default_main_program().global_block().var("u")
    grads = fluid.gradients(layers.reduce_sum(out), [x, first, weight])
    executor, values = start(), np.float32([[1, 2, np.inf], [3, 1, np.nan]])
    store("u", [[1]])
    given = values.T[..., None] if is_static else sequences(values.reshape(6, 1), [3, 3])
    feed = {"x": given, "first": np.ones((2, 1), "float32")}
    d_x, d_first, d_weight = map(np.array, executor.run(None, feed, grads, return_numpy=False))
    # Each sequence adds 2 * first * (1 + x0 * u + x0 * x1 * u * u).
    np.testing.assert_equal(d_x[..., 0].T.ravel(), [6, 2, 0, 4, 6, 0])
    np.testing.assert_equal(d_first, [[8], [14]])
    assert d_weight == 28 and launches == [3, 3]


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("upscale", [False, True])
@pytest.mark.parametrize("last", [1, np.inf])
def test_each_step_drops_its_own_values_and_their_gradients(is_static, upscale, last, launches):
    kind = "upscale_in_train" if upscale else "downgrade_in_infer"

    def cell(x, y, h):
        return [h * y], [layers.dropout(h + x, 0.25, dropout_implementation=kind)]

    given = [
        trained(fluid.data(name, [5, 40, WIDTH])) if is_static else rows(name, lod_level=1)
        for name in "xy"
    ]
    (out,) = (static if is_static else dynamic)(cell, given, [rows("h")])
    fetches = [out, *fluid.gradients(layers.reduce_sum(out), given)]
    x, y = np.ones((2, 40, 5, WIDTH), "float32")
    y[:, -1] = last
    feed = {
        name: each.swapaxes(0, 1) if is_static else sequences(each.reshape(-1, WIDTH), [5] * 40)
        for name, each in zip("xy", (x, y))
    }
    feed["h"] = np.ones((40, WIDTH), "float32")
    runs = [start().run(None, feed, fetches, return_numpy=False) for _ in range(2)]
    (found, d_x, d_y), (again, *_) = (list(map(np.array, each)) for each in runs)
    np.testing.assert_allclose(np.unique(d_x), [0, 1 / 0.75 if upscale else 1], 1e-6)
    np.testing.assert_equal(found, 2 * d_x)
    assert np.isfinite(d_y).all() and launches == [5] * 4
    kept = (found if is_static else found.reshape(40, 5, WIDTH).swapaxes(0, 1)) > 0
    assert abs(kept.mean() - 0.75) < 0.04
    for a, b in (kept[1:], kept[:-1]), (found > 0, again > 0):
        assert abs(np.mean(a == b) - 0.625) < 0.06


def by_sum(query, keys):
    return layers.fc(layers.tanh(keys + layers.sequence_expand(query, keys)), 1, bias_attr=False)


def by_sum_with_bias(query, keys):
    return layers.fc(layers.tanh(layers.sequence_expand_as(query, keys) + keys), 1, bias_attr="b")


def by_concat(query, keys):
    return layers.fc(layers.concat([keys, layers.sequence_expand(query, keys)], 1), 1, act="tanh")


def decoder(score, flat=True, also=lambda weights: []):
    keys, values = layers.fc(rows("keys", 3, 1), WIDTH), layers.fc(rows("values", 3, 1), 37)
    first, x = layers.fc(rows("first", 3), WIDTH), rows("x", 5, 1)
    rnn = layers.DynamicRNN()
    with rnn.block():
        word = rnn.step_input(x)
        keys, values = rnn.static_input(keys), rnn.static_input(values)
        state = rnn.memory(init=first, need_reorder=True)
        weights = layers.sequence_softmax(score(dense(state, "u"), keys))
        weights = layers.reshape(weights, [-1]) if flat else weights
        context = layers.sequence_pool(layers.elementwise_mul(values, weights, axis=0), "sum")
        (new, _), _ = gru(word, state, context)
        rnn.update_memory(state, new)
        rnn.output(new, context, *also(weights))
    loss = layers.sums([layers.mean(layers.square(out)) for out in rnn.outputs])
    fluid.optimizer.SGD(0.5).minimize(loss)
    return loss


def sentence_pairs(keys, targets, values=None):
    values = values or keys
    return {
        "keys": sequences(sample(sum(keys), 3), keys),
        "values": sequences(sample(sum(values), 3)[::-1], values),
        "x": sequences(sample(sum(targets), 5), targets),
        "first": sample(len(targets), 3),
    }


@pytest.mark.parametrize("score", [by_sum, by_sum_with_bias, by_concat])
@pytest.mark.parametrize("threads", [1, 3])
def test_attention_trains_the_same(score, threads, launches):
    loss = decoder(score, flat=threads == 1)
    count = 1 if threads == 1 else 40
    feed = sentence_pairs([3, 0, 7, 1, 2] * count, [2, 4, 5, 1, 0] * count)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert_pass_changes_nothing("scan_loops", [loss], feed, zero_grad=["b"])
    finally:
        torch.set_num_threads(before)
    assert launches == [5] * 4


@pytest.mark.parametrize("score", [by_sum, by_concat])
def test_attention_may_have_no_keys(score, launches):
    assert_pass_changes_nothing(
        "scan_loops", [decoder(score)], sentence_pairs([0, 0], [2, 3]), zero_grad=True
    )
    assert launches == [3] * 4


@pytest.mark.parametrize("score", [by_sum, by_concat])
def test_attention_keeps_nan_to_its_sequence(score, launches):
    loss, feed = decoder(score), sentence_pairs([1, 3], [2, 3])
    feed["first"][0] = np.nan
    grad = fluid.default_main_program().global_block().var("fc_2.tmp_1@GRAD")
    assert_pass_changes_nothing("scan_loops", [loss, grad], feed, steps=1, zero_grad=True)
    start()
    assert np.isfinite(run(grad, **feed)).all(1).tolist() == [False, True]
    assert launches == [3] * 4


def test_a_static_loop_without_steps_keeps_the_rank_of_its_outputs():
    first = fluid.data("first", [3, WIDTH])
    (out,) = static(lstm, [fluid.data("x", [None, 3, 4])], [first, first])
    start()
    assert run(out, x=sample(0, 3, 4), first=sample(3, WIDTH)).shape == (0, 3, WIDTH)


def test_attention_to_other_sequences_than_the_keys_keeps_the_loop(launches):
    feed = sentence_pairs([3, 2], [2, 2], values=[1, 4])
    assert_pass_changes_nothing("scan_loops", [decoder(by_sum)], feed)
    assert not launches


def test_attention_whose_weights_are_read_keeps_the_loop(launches):
    loss = decoder(by_sum, flat=False, also=lambda weights: [layers.sequence_first_step(weights)])
    assert_pass_changes_nothing("scan_loops", [loss], sentence_pairs([3, 2], [2, 3]))
    assert not launches


def test_attention_to_more_keys_than_fit_the_scratch_keeps_the_loop(launches):
    feed = sentence_pairs([kernel.LONGEST_SPAN + 1], [2])
    assert_pass_changes_nothing("scan_loops", [decoder(by_sum)], feed, steps=1)
    assert not launches


def test_attention_gives_the_gradients_of_its_reference():
    spans = torch.tensor([[2, 6], [0, 2], [6, 6], [2, 6]])
    shapes = (4, WIDTH), (6, WIDTH), (6, 7), (WIDTH, 1), (1,), (4, 7)
    queries, *sources, bias, grad = (torch.from_numpy(sample(*each)) for each in shapes)
    given = grad, queries, spans, *sources, bias
    _, expected = torch.autograd.functional.vjp(
        lambda q, *rest: attend(q, spans, *rest, bias), (queries, *sources), grad
    )
    for grads in attend_source_grads, attend_source_grads.reference:
        torch.testing.assert_close((attend_query_grad(*given), *grads(*given)), expected)


@pytest.mark.parametrize("make", [layers.GRUCell, layers.LSTMCell])
def test_a_loop_on_the_outputs_of_another_scans_too(make, launches):
    x, lengths = fluid.data("x", [None, 5, 4]), fluid.data("lengths", [None], "int64")
    for _ in range(2):
        x, _ = layers.rnn(make(WIDTH), x, sequence_length=lengths)
    loss = squares([x])
    fluid.optimizer.SGD(0.1).minimize(loss)
    feed = {"x": sample(3, 5, 4), "lengths": np.array([2, 5, 3])}
    assert_pass_changes_nothing("scan_loops", [loss], feed)
    assert launches == [5] * 8


def test_a_small_static_gru_unit_is_scanned_and_not_unrolled(launches):
    first = rows("first")
    outs = static(gru, [fluid.data("x", [9, None, 4])], [first, first])
    start()
    run(outs, x=sample(9, 3, 4), first=sample(3, WIDTH))
    assert launches == [9]


def test_a_batch_of_empty_sequences_trains_nothing():
    first = rows("first")
    loss = squares(dynamic(lstm, [rows("x", lod_level=1)], [first, first]))
    fluid.optimizer.SGD(0.1).minimize(loss)
    start()
    before = stored("fc_0.w_1")
    assert run(loss, x=sequences(sample(0, WIDTH), [0, 0]), first=sample(2, WIDTH)) == 0
    np.testing.assert_equal(stored("fc_0.w_1"), before)


def test_an_input_may_be_longer_than_the_first():
    inputs = [rows(name, lod_level=1) for name in "xy"]
    (out,) = dynamic(lambda x, y, h: ([new := h * x + y], [new]), inputs, [rows("h")])
    x, y, h = sample(3, WIDTH), sample(5, WIDTH), sample(2, WIDTH)
    feed = {"x": sequences(x, [1, 2]), "y": sequences(y, [2, 3]), "h": h}
    found = run(layers.sequence_last_step(out), **feed)
    np.testing.assert_allclose(
        found, [h[0] * x[0] + y[0], (h[1] * x[1] + y[2]) * x[2] + y[3]], 1e-5
    )


def test_errors_name_the_users_line(launches):
    first = rows("first")
    (out,) = static(lstm, [fluid.data("x", [4, None, WIDTH])], [first, first])
    start()
    run(out, x=sample(4, 3, WIDTH), first=sample(3, WIDTH))
    assert launches == [4]
    with pytest.raises(EnforceNotMet, match=r"(?s)operator sum: .*built at .*test_scans.py"):
        run(out, x=sample(4, 3, WIDTH), first=sample(2, WIDTH))


@pytest.mark.parametrize(
    "mixes",
    [
        lambda h: layers.softmax(h, axis=0),
        lambda h: h - layers.reduce_mean(h, 0),
        lambda h: layers.matmul(layers.matmul(h, h, transpose_y=True), h),
        lambda h: layers.concat(layers.split(h, 2, 0)[::-1], 0),
        lambda h: h + layers.uniform_random([4, WIDTH]),
    ],
)
def test_loops_that_mix_rows_or_draw_noise_stay(mixes, launches):
    first = fluid.data("first", [4, WIDTH])
    x = fluid.data("x", [5, 4, WIDTH])
    outs = static(lambda x, a, b: lstm(x, mixes(a), b), [x], [first, first])
    start()
    run(outs, x=sample(5, 4, WIDTH), first=sample(4, WIDTH))
    assert not launches


def test_second_derivatives_keep_the_loop(launches):
    first = rows("first")
    (grad,) = fluid.gradients(
        squares(dynamic(lstm, [rows("x", lod_level=1)], [first, first])), first
    )
    (second,) = fluid.gradients(squares([grad]), first)
    start()
    assert run(second, x=sequences(sample(3, WIDTH), [1, 2]), first=sample(2, WIDTH)).any()
    assert not launches
