import numpy as np
import pytest

import paddle.v2 as paddle
from cases import sample
from paddle.v2 import activation, attr, data_type, layer, networks
from v2_checks import (
    LINEAR,
    check,
    close,
    dense,
    integers,
    random_parameters,
    sequences,
    sigmoid,
    softmax,
    train,
)

LENGTHS = 2, 4, 1


def scan(step, rows, first, reverse=False):
    """Each sequence's outputs. A state is a tuple whose first item is the output."""
    outputs = []
    for index, x in enumerate(rows):
        state, made = first(index), []
        for row in x[::-1] if reverse else x:
            state = step(row, *state)
            made.append(state[0])
        outputs.append(np.stack(made[::-1] if reverse else made))
    return outputs


def gru(rows, weight, bias, reverse=False, boot=None):
    gates, candidate = weight.ravel()[:8].reshape(2, 4), weight.ravel()[8:].reshape(2, 2)

    def step(x, h):
        x = x + bias[0]
        update, reset = np.split(sigmoid(x[:4] + h @ gates), 2)
        return ((1 - update) * h + update * np.tanh(x[4:] + (reset * h) @ candidate),)

    return scan(step, rows, lambda n: (np.zeros(2) if boot is None else boot[n],), reverse)


def lstm(rows, weight, bias, reverse=False, act=np.tanh, state_act=np.tanh):
    peep_in, peep_forget, peep_out = np.split(bias[0, 8:], 3)

    def step(x, h, c):
        new, enter, forget, out = np.split(x + h @ weight.reshape(2, 8) + bias[0, :8], 4)
        c = act(new) * sigmoid(enter + c * peep_in) + c * sigmoid(forget + c * peep_forget)
        return sigmoid(out + c * peep_out) * state_act(c), c

    return scan(step, rows, lambda n: (np.zeros(2), np.zeros(2)), reverse)


def times(rows, matrix):
    return [x @ matrix for x in rows]


both_ways = pytest.mark.parametrize("reverse", [False, True])


@both_ways
def test_lstmemory_and_the_same_as_a_group(reverse):
    x, rows = dense("x", 8, 1), sequences(8, *LENGTHS)
    settings = {"reverse": reverse, "act": activation.Relu(), "state_act": activation.Sigmoid()}

    def formula(weight, bias):
        return np.vstack(lstm(rows, weight, bias, reverse, lambda x: x.clip(0), sigmoid))

    check(layer.lstmemory(x, **settings), [rows], formula)
    group = networks.lstmemory_group(x, input_proj_bias_attr=True, **settings)
    check(group, [rows], lambda weight, *biases: formula(weight, np.hstack(biases)))


@both_ways
def test_grumemory_and_the_same_as_a_group(reverse):
    x, rows, boots = dense("x", 6, 1), sequences(6, *LENGTHS), sample(3, 2)
    check(layer.grumemory(x, reverse=reverse), [rows], lambda *p: np.vstack(gru(rows, *p, reverse)))
    boot = dense("boot", 2)
    # An Extra makes it a real loop of gru_step.
    for extra in (None, attr.Extra()):
        group = networks.gru_group(x, boot, name="g", reverse=reverse, gru_layer_attr=extra)
        assert paddle.parameters.create(group).names()[0] == "_g@g_recurrent_group.w0"
        check(group, [rows, boots], lambda *p: np.vstack(gru(rows, *p, reverse, boots)))


@both_ways
def test_a_naive_gru_has_parameters_for_each_gate(reverse):
    rows = sequences(3, *LENGTHS)

    def formula(u, update_w, update_b, reset_w, reset_b, w, b):
        weight = np.append(np.hstack([update_w, reset_w]), w)
        return np.vstack(gru(times(rows, u), weight, np.hstack([update_b, reset_b, b]), reverse))

    check(networks.simple_gru(dense("x", 3, 1), 2, reverse=reverse, naive=True), [rows], formula)


@both_ways
def test_recurrent(reverse):
    rows = sequences(3, *LENGTHS)

    def formula(u, c):
        def step(x, h):
            return (np.tanh(x + h @ u + c[0]),)

        return np.vstack(scan(step, rows, lambda n: (np.zeros(3),), reverse))

    check(layer.recurrent(dense("x", 3, 1), reverse=reverse), [rows], formula)


@pytest.mark.parametrize(
    ("network", "cell"),
    [(networks.simple_gru, gru), (networks.simple_gru2, gru), (networks.simple_lstm, lstm)],
)
def test_simple_networks(network, cell):
    rows = sequences(3, *LENGTHS)
    check(network(dense("x", 3, 1), 2), [rows], lambda u, *p: np.vstack(cell(times(rows, u), *p)))


@pytest.mark.parametrize("return_seq", [False, True])
@pytest.mark.parametrize(
    ("network", "cell"), [(networks.bidirectional_gru, gru), (networks.bidirectional_lstm, lstm)]
)
def test_bidirectional_networks(network, cell, return_seq):
    rows = sequences(3, *LENGTHS)

    def formula(u, w, b, v, *rest):
        ways = zip(cell(times(rows, u), w, b), cell(times(rows, v), *rest, True))
        return np.vstack([np.hstack([f, r] if return_seq else [f[-1], r[0]]) for f, r in ways])

    check(network(dense("x", 3, 1), 2, return_seq=return_seq), [rows], formula)


def test_static_inputs_a_boot_bias_and_several_outputs():
    rows, contexts = sequences(2, *LENGTHS), sequences(2, 3, 1, 2, seed=1)

    def step(row, context):
        last = layer.memory(
            None, 2, boot_bias=attr.Param(), boot_bias_active_type=activation.Tanh()
        )
        state = layer.fc([row, last, layer.last_seq(context)], 2, bias_attr=False)
        last.set_input(state)
        return state, -state

    def formula(boot, u, v, w):
        shifted = [x @ u + context[-1] @ w for x, context in zip(rows, contexts)]
        states = scan(lambda x, h: (np.tanh(x + h @ v),), shifted, lambda n: (np.tanh(boot[0]),))
        return np.hstack([np.vstack(states), -np.vstack(states)])

    inputs = [dense("x", 2, 1), layer.StaticInput(dense("context", 2, 1))]
    check(layer.concat(layer.recurrent_group(step, inputs)), [rows, contexts], formula)


@both_ways
def test_a_group_over_sub_sequences_with_a_group_inside_is_one_long_recurrence(reverse):
    parts = sequences(2, 2, 1, 3, 2)
    nested = [parts[:1], parts[1:]]

    def outer(part):
        carried = layer.memory("end", 2)

        def inner(row):
            return layer.fc([row, layer.memory("h", 2, boot_layer=carried)], 2, name="h")

        states = layer.recurrent_group(inner, part, reverse)
        (layer.first_seq if reverse else layer.last_seq)(states, name="end")
        return states

    def formula(u, v, c):
        def step(x, h):
            return (np.tanh(x @ u + h @ v + c[0]),)

        return np.vstack(scan(step, map(np.vstack, nested), lambda n: (np.zeros(2),), reverse))

    output = layer.recurrent_group(outer, layer.SubsequenceInput(dense("x", 2, 2)), reverse)
    assert output.level == 2
    check(output, [nested], formula)


def test_a_step_gets_plain_values_among_its_inputs_as_they_are():
    parts = sequences(2, 2, 1, 3)
    output = layer.recurrent_group(lambda x, k: layer.last_seq(x) * k, [dense("x", 2, 2), 3])
    check(output, [[parts[:2], parts[2:]]], lambda: 3 * np.stack([x[-1] for x in parts]))


def test_a_memory_may_hold_a_sequence():
    rows, tapes = sequences(1, *LENGTHS), sequences(2, 3, 1, 2)
    x, boot = dense("x", 1, 1), dense("tape", 2, 1)

    def step(row):
        tape = layer.memory("next", 2, boot_layer=boot)
        return layer.last_seq(layer.scaling(tape, layer.expand(row, tape), name="next"))

    expected = np.vstack([x.cumprod(0) * tape[-1] for x, tape in zip(rows, tapes)])
    check(layer.recurrent_group(step, x), [rows, tapes], lambda: expected)


def test_a_memory_of_integers_and_a_sparse_input():
    def step(row):
        previous = layer.embedding(layer.memory("word", 3, boot_with_const_id=2), 3)
        return layer.max_id(layer.fc([row, previous], 3, bias_attr=False), name="word")

    def formula(table, u, v):
        def step(columns, word):
            return ((u[columns].sum(0) + table[word] @ v).argmax(),)

        return np.hstack(scan(step, items, lambda n: (2,)))

    items = [[[0, 3]], [[1], [], [2, 3]]]
    x = layer.data("x", data_type.sparse_binary_vector_sequence(4))
    check(layer.recurrent_group(step, x), [items], formula, field="id")


def test_a_cost_in_a_step_trains_and_reports_its_evaluator():
    def step(row, label):
        return layer.classification_cost(layer.addto(row, activation.Softmax()), label)

    cost = layer.recurrent_group(step, [dense("x", 2, 1), integers("label", 2, 1)])
    _, events = train(cost, paddle.parameters.create(cost), [[([[1, 0], [0, 1]], [0, 0])]])
    assert events[-1].metrics == {"classification_error_evaluator": 0.5}
    close(events[-2].cost, -np.log(sigmoid(1) * sigmoid(-1)))


def test_mistakes_in_a_step_are_named():
    x = dense("x", 2, 1)
    with pytest.raises(ValueError, match=r"no layer 'stat'\. Did you mean 'state'"):
        layer.recurrent_group(lambda r: layer.fc([r, layer.memory("stat", 2)], 2, name="state"), x)
    with pytest.raises(ValueError, match="belongs in the step function"):
        layer.memory("state", 2)


WORDS, BOS, EOS = 5, 0, 1


def generator(**options):
    source = dense("source", 3, 1)
    boot = layer.first_seq(source)

    def step(context, word):
        inputs = [word, layer.memory("h", 3, boot_layer=boot), layer.last_seq(context)]
        state = layer.fc(inputs, 3, name="h", bias_attr=False)
        return layer.fc(state * 2, WORDS, activation.Softmax(), bias_attr=False)

    inputs = [layer.StaticInput(source), layer.GeneratedInput(WORDS, "table", 2)]
    return layer.beam_search(step, inputs, BOS, EOS, **options)


def searched(source, values, beam_size, max_length):
    """(score, words) of the finished paths, best first, found one path at a time."""
    table, u, v, w, out = values
    live, done, lowest = [(0.0, [], source[0])], [], 0.0
    while live:
        grown = []
        for score, words, h in live:
            h = np.tanh(table[(words or [BOS])[-1]] @ u + h @ v + source[-1] @ w)
            chances = softmax(2 * h @ out)
            for word in np.argsort(-chances)[:beam_size]:
                ends = word == EOS or len(words) + 1 == max_length
                (done if ends else grown).append((score + np.log(chances[word]), [*words, word], h))
        live = sorted(grown, key=lambda path: -path[0])[:beam_size]
        if live:
            done = [path for path in done if path[0] >= live[-1][0]]
            lowest = min([lowest, *(path[0] for path in done)])
            live = [] if len(done) >= beam_size and lowest >= live[0][0] else live
    return sorted((path[:2] for path in done), reverse=True)


@pytest.mark.parametrize(("beam_size", "max_length"), [(2, 3), (2, 8), (3, 8)])
def test_beam_search(beam_size, max_length):
    output, sources = (
        generator(beam_size=beam_size, max_length=max_length),
        sequences(3, *[2, 1, 3] * 4),
    )
    parameters, values = random_parameters(output)
    scores, ids = paddle.infer(output, parameters, [(x,) for x in sources], field=["prob", "id"])
    results = [searched(x, values, beam_size, max_length)[:beam_size] for x in sources]
    close(scores, [[score for score, _ in best] for best in results])
    assert ids.tolist() == [n for best in results for _, w in best for n in (len(w), *w, -1)]


def test_one_result_is_bare_words():
    output, sources = (
        generator(beam_size=3, max_length=5, num_results_per_sample=1),
        sequences(3, 2, 1),
    )
    parameters, values = random_parameters(output)
    ids = paddle.infer(output, parameters, [(x,) for x in sources], field="id")
    assert ids.tolist() == [word for x in sources for word in searched(x, values, 3, 5)[0][1]]
    with pytest.raises(ValueError, match="no field 'prob'"):
        paddle.infer(output, parameters, [(sources[0],)], field="prob")


def test_error_clipping_inside_a_step():
    clipped = attr.Extra(error_clipping_threshold=0.5)

    def step(row):
        return layer.fc([row, layer.memory("h", 1)], 1, LINEAR, "h", layer_attr=clipped) * 100

    cost = layer.sum_cost(layer.recurrent_group(step, dense("x", 1, 1)))
    parameters = paddle.parameters.create(cost)
    train(cost, parameters, [[([1, 2, 4],)]])
    close(parameters.get_grad("_h@__recurrent_group_0__.w0"), [3.5])
