"""Places on one device run once on their joined batch. Running them in turn is the oracle."""

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.core.interpreter import interpreting
from refluid.core.signatures import apply_rule
from refluid.core.values import Ragged
from refluid.ir import LoD
from refluid.ops.state.places import join_by_place, mean_by_place, split_by_place
from refluid.ops.state.storage import with_lod_of
from refluid.runtime.distributed.data_parallel import DataParallel
from running import PLACE, sequences, start, stored

pytestmark = pytest.mark.usefixtures("device")


def classified(features):
    label = fluid.data("label", [None, 1], "int64")
    scores = layers.fc(features, 3, act="softmax")
    return [
        layers.mean(layers.cross_entropy(scores, label)),
        scores,
        layers.accuracy(scores, label),
    ]


def image():
    return fluid.data("image", [None, 2, 4, 4])


def words():
    ids = fluid.data("words", [None, 1], "int64", lod_level=1)
    return layers.embedding(ids, [9, 4], is_sparse=True)


def perceptron():
    return classified(layers.fc(image(), 5, act="relu"))


def residual_net():
    first = layers.batch_norm(layers.conv2d(image(), 2, 3, padding=1), act="relu")
    second = layers.batch_norm(layers.conv2d(first, 2, 3, padding=1))
    return [*classified(layers.pool2d(layers.relu(second + first), 2, "avg", 2)), first]


def large_images():
    wide = layers.resize_nearest(image(), [16, 16])
    first = layers.batch_norm(layers.conv2d(wide, 20, 1), act="relu")
    second = layers.batch_norm(layers.conv2d(first, 20, 1))
    return classified(layers.pool2d(layers.leaky_relu(second + first), 8, "avg", 8))


def frozen_statistics():
    return classified(layers.batch_norm(layers.conv2d(image(), 2, 3), use_global_stats=True))


def seeded_dropout():
    return classified(layers.dropout(layers.fc(image(), 5), 0.5, seed=3))


def recurrent():
    first = layers.fc(image(), 4)
    states = layers.dynamic_gru(layers.fc(words(), 12), 4, h_0=first)
    return [*classified(layers.sequence_pool(states, "max")), states]


def mean_over_words():
    scores = layers.fc(words(), 2)
    return [layers.mean(layers.square(scores)), scores]


def several_terms():
    hidden = layers.fc(image(), 5)
    weight = fluid.default_main_program().all_parameters()[0]
    spread = layers.reduce_max(hidden) + layers.mean(layers.square(weight))
    loss = classified(hidden)[0] * 0.5 + layers.square(layers.mean(hidden))
    return [loss + spread, loss, weight]


def samples_that_mix():
    hidden = layers.fc(image(), 4)
    centered = hidden - layers.reduce_mean(hidden, 0, keep_dim=True)
    likeness = layers.softmax(layers.matmul(hidden, centered, transpose_y=True))
    return classified(layers.softmax(layers.matmul(likeness, hidden), axis=0))


def rows_of_a_sample():
    rows = layers.fc(layers.reshape(image(), [-1, 4]), 2)
    return [*classified(layers.reshape(layers.batch_norm(rows), [-1, 16])), rows]


def attention():
    x = layers.transpose(layers.reshape(layers.fc(image(), 4, 2), [0, 2, 2, 2]), [0, 2, 1, 3])
    mixed = layers.matmul(layers.softmax(layers.matmul(x, x, transpose_y=True)), x)
    return classified(layers.reduce_mean(layers.layer_norm(mixed, True, True, 3, epsilon=0.1), 1))


def dynamic_rnn():
    vectors, first, rnn = words(), layers.fc(image(), 4), layers.DynamicRNN()
    with rnn.block():
        word, keys = rnn.step_input(vectors), rnn.static_input(vectors)
        state, total = rnn.memory(first, need_reorder=True), rnn.memory(shape=[4])
        scores = layers.sequence_softmax(layers.fc(keys + layers.sequence_expand(state, keys), 1))
        weighted = layers.elementwise_mul(keys, layers.reshape(scores, [-1]), axis=0)
        new = layers.fc([word, state, layers.sequence_pool(weighted, "sum")], 4, act="tanh")
        rnn.update_memory(state, new)
        rnn.update_memory(total, total + new)
        rnn.output(new + total)
    return [layers.mean(layers.square(rnn())), rnn()]


def steps_that_mix():
    vectors, rnn = words(), layers.DynamicRNN()
    with rnn.block():
        word = rnn.step_input(vectors)
        rnn.output(word - layers.reduce_mean(word))
    return [layers.mean(layers.square(rnn()))]


def stored_results():
    loss, scores, accuracy = perceptron()
    loss.persistable = scores.persistable = True
    return [loss, scores, accuracy]


def with_auc():
    scores = layers.fc(image(), 2, act="softmax")
    label = fluid.data("label", [None, 1], "int64")
    return [
        layers.mean(layers.cross_entropy(scores, label)),
        layers.auc(scores, label, "ROC", 7)[0],
    ]


def gradient_of_a_layer():
    hidden = layers.fc(image(), 5)
    return [classified(hidden)[0], f"{hidden.name}@GRAD"]


def gradient_of_a_weight():
    return [perceptron()[0], "fc_0.w_0@GRAD"]


JOINED = [
    perceptron,
    residual_net,
    large_images,
    frozen_statistics,
    seeded_dropout,
    recurrent,
    mean_over_words,
    several_terms,
    samples_that_mix,
    rows_of_a_sample,
    attention,
    dynamic_rnn,
    stored_results,
    with_auc,
    gradient_of_a_weight,
]
IN_TURN = [steps_that_mix, gradient_of_a_layer]


def batch(samples, seed):
    rng = np.random.RandomState(seed)
    lengths = rng.randint(1, 5, samples).tolist()
    feed = {
        "image": rng.randn(samples, 2, 4, 4).astype("float32"),
        "words": sequences(rng.randint(0, 9, (sum(lengths), 1)), lengths),
        "label": rng.randint(0, 2, (samples, 1)),
    }
    declared = fluid.default_main_program().global_block().vars
    return {name: value for name, value in feed.items() if name in declared}


def flat(fetched):
    for each in fetched:
        yield from flat(each) if isinstance(each, list) else [each]


@pytest.mark.parametrize("model", JOINED + IN_TURN)
def test_the_results_are_those_of_places_that_take_turns(model, monkeypatch):
    fetches = model()
    program = fluid.default_main_program()
    tested = program.clone(for_test=True)
    rate = layers.piecewise_decay([2], [0.1, 0.05])
    clip = fluid.clip.GradientClipByGlobalNorm(1.0)
    fluid.optimizer.Momentum(rate, 0.9, grad_clip=clip).minimize(fetches[0])
    executor = start()
    found = (var.name for var in program.list_vars() if var.persistable)
    initial = {name: stored(name) for name in found if fluid.global_scope().find_var(name)}
    in_turn, run_on_each = [], DataParallel._run_on_each
    monkeypatch.setattr(
        DataParallel, "_run_on_each", lambda *given: in_turn.append(1) or run_on_each(*given)
    )

    def results():
        for name, values in initial.items():
            fluid.global_scope().var(name).get_tensor().set(values, PLACE)
        places = [executor.place] * 3
        train = fluid.CompiledProgram(program).with_data_parallel(fetches[0].name, places=places)
        test = fluid.CompiledProgram(tested).with_data_parallel(None, None, None, train, places)
        listed = [batch(size, size) for size in (2, 4, 3)]
        steps = [(train, batch(9, 0), True), (train, batch(8, 1), False), (train, listed, True)]
        fetched = [
            executor.run(each, feed, fetches, return_numpy=False, return_merged=merged)
            for each, feed, merged in steps
        ]
        for feed in batch(9, 2), batch(4, 3):
            fetched += executor.run(test, feed, fetches[:1], return_numpy=False)
        tensors = list(flat(fetched))
        return [*map(np.array, tensors), *map(stored, initial)], [x.lod() for x in tensors]

    joined, joined_lods = results()
    assert bool(in_turn) == (model in IN_TURN)
    monkeypatch.setattr(DataParallel, "_joined", lambda *_: None)
    wanted, wanted_lods = results()
    assert joined_lods == wanted_lods
    for actual, expected in zip(joined, wanted, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_a_bad_label_is_explained_for_its_shard():
    loss = perceptron()[0]
    fluid.optimizer.SGD(0.1).minimize(loss)
    executor = start()
    program = fluid.CompiledProgram(fluid.default_main_program())
    program.with_data_parallel(loss.name, places=[executor.place] * 2)
    before = stored("fc_0.w_0")
    with pytest.raises(fluid.core.EnforceNotMet, match=r"(?s)outside the range.*int64\[2, 1\]"):
        executor.run(program, batch(4, 0) | {"label": np.array([[0], [1], [2], [3]])}, [loss])
    np.testing.assert_array_equal(stored("fc_0.w_0"), before)


def test_a_declared_batch_size_is_that_of_a_shard():
    out = layers.reduce_sum(layers.reshape(fluid.data("x", [2, 3]), [6]))
    executor = start()
    program = fluid.CompiledProgram(fluid.default_main_program())
    program.with_data_parallel(places=[executor.place] * 2)
    rows = np.arange(18, dtype="float32").reshape(6, 3)
    assert executor.run(program, {"x": rows[:4]}, [out])[0].tolist() == [15, 51]
    with pytest.raises(ValueError, match=r"declared with shape \[2, 3\], but got \[3, 3\]"):
        executor.run(program, {"x": rows}, [out])


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize("op", [split_by_place, join_by_place, mean_by_place], ids=repr)
def test_a_vjp_agrees_with_the_tape(op, depth):
    places = Ragged(torch.zeros(3), LoD.from_lengths([[2, 1]]))
    x = Ragged(torch.randn(6, 2, requires_grad=True), LoD.from_lengths([[1, 4, 1]] * depth))
    attrs = {"count": 2, "depth": depth}
    given = split_by_place(x, places, **attrs) if op is join_by_place else x
    out = op(given, places, **attrs)
    tensors, sources = (
        [getattr(each, "rows", each) for each in (group if type(group) is list else [group])]
        for group in (out, given)
    )
    seeds = [torch.randn_like(each) for each in tensors]
    wanted = torch.autograd.grad(tensors, sources, seeds)

    def interpreter(op, values, attrs, *_):
        return Ragged(values[0], values[1].lod) if op is with_lod_of else op(*values, **attrs)

    residuals = {split_by_place: [places], join_by_place: [places, out], mean_by_place: [x, places]}
    grad = list(map(Ragged, seeds)) if op is split_by_place else seeds[0]
    with interpreting(interpreter):
        found, _ = apply_rule(op.vjp_rule, [grad, *residuals[op]], attrs)
    found = [getattr(each, "rows", each) for each in (found if type(found) is list else [found])]
    torch.testing.assert_close(found, list(wanted))
