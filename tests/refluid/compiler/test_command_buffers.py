from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.backends.cpu.jit.recorder import Recorder, release_arenas
from refluid.compiler import PASS_NAMES
from refluid.core.dispatch import reference_mode
from refluid.errors import EnforceNotMet
from refluid.ops.state.command_buffers import run_command_buffer
from refluid.runtime import settings
from running import PLACE, assert_pass_changes_nothing, run, sequences, start, store, stored

WORDS, TAGS = 30, 7


@pytest.fixture
def served(monkeypatch):
    """For each batch offered to a command buffer, whether it took it."""
    taken, (kernel,) = [], run_command_buffer.kernels

    def spy(*arguments, **attrs):
        result = kernel.function(*arguments, **attrs)
        taken.append(result is not NotImplemented)
        return result

    monkeypatch.setattr(run_command_buffer, "kernels", [replace(kernel, function=spy)])
    return taken


def recurrence(kind, x, size, **options):
    if kind == "gru":
        return layers.dynamic_gru(layers.fc(x, 3 * size), size, **options)
    return layers.dynamic_lstm(layers.fc(x, 4 * size), 4 * size, **options)[0]


def bidirectional(kind, x, size):
    return layers.concat([recurrence(kind, x, size, is_reverse=r) for r in (False, True)], 1)


def words():
    return fluid.data("words", [None, 1], "int64", lod_level=1)


def tagger():
    emissions = layers.fc(bidirectional("gru", layers.embedding(words(), [WORDS, 6]), 5), TAGS)
    layers.create_parameter([TAGS + 2, TAGS], "float32", name="moves")
    return layers.crf_decoding(emissions, fluid.ParamAttr("moves"))


def start_at_random(seed=0):
    start()
    rng = np.random.default_rng(seed)
    for each in fluid.default_main_program().all_parameters():
        store(each.name, rng.normal(0, each.shape[0] ** -0.5, each.shape))


def sentences(lengths, seed=0):
    return sequences(np.random.default_rng(seed).integers(0, WORDS, (sum(lengths), 1)), lengths)


def fetched(out, feed):
    return fluid.Executor(PLACE).run(None, feed, [out], return_numpy=False)[0]


def assert_as_the_reference(out, **feed):
    ours = fetched(out, feed)
    with reference_mode(), settings.changed(disabled_passes=PASS_NAMES):
        plain = fetched(out, feed)
    assert ours.lod() == plain.lod()
    assert np.array(ours).dtype == np.array(plain).dtype
    np.testing.assert_allclose(np.array(ours), np.array(plain), rtol=1e-4, atol=1e-5)


def test_a_tagger_is_one_launch(served):
    tags = tagger()
    start_at_random()
    for seed, lengths in enumerate([[9], [1], [9], [3, 0, 5, 1], [4, 5], [400] * 3, [9]]):
        assert_as_the_reference(tags, words=sentences(lengths, seed))
    assert served == [True] * 7


@pytest.mark.parametrize("seed", range(20))
def test_random_lines_of_layers(seed, served):
    rng = np.random.default_rng(seed)

    def size():
        return int(rng.choice([1, 3, 16, 33, 70]))

    x = layers.embedding(words(), [WORDS, size()], padding_idx=rng.choice([None, 2]))
    for kind in rng.choice(["gru", "lstm"], rng.integers(1, 4)):
        x = bidirectional(kind, x, size()) if rng.random() < 0.5 else recurrence(kind, x, size())
        if rng.random() < 0.5:
            x = layers.fc(x, size(), act=rng.choice([None, "relu", "tanh", "sigmoid"]))
    start_at_random(seed)
    for lengths in [[17], rng.integers(0, 9, 60).tolist(), [17]]:
        assert_as_the_reference(x, words=sentences(lengths, len(served)))
    assert served == [True] * 3


@pytest.mark.parametrize("shape", [[None], [None, 1]])
def test_ids_of_either_shape_under_nested_sequences(shape, served):
    ids = fluid.data("ids", shape, "int64", lod_level=2)
    out = recurrence("gru", fluid.embedding(ids, [WORDS, 4]), 3)
    start_at_random()
    rows = np.arange(6).reshape(6, *shape[1:])
    assert_as_the_reference(out, ids=sequences(rows, [2, 1], [1, 3, 2]))
    assert served == [True]


def test_a_skipped_id_gives_zeros(served):
    out = recurrence("gru", layers.embedding(words(), [WORDS, 4]), 3)
    fluid.default_main_program().global_block().ops[0]._set_attr("skip_minus_one", True)
    start_at_random()
    assert_as_the_reference(out, words=sequences([[3], [-1], [5]], [3]))
    with pytest.raises(EnforceNotMet, match="the id -2 is outside"):
        run(out, words=sequences([[-2]], [1]))
    assert served == [True, False]


def test_a_value_with_two_readers_outlives_the_first(served):
    lower = recurrence("lstm", fluid.data("x", [None, 5], lod_level=1), 4)
    out = layers.concat([lower, recurrence("gru", recurrence("gru", lower, 4), 4)], 1)
    start_at_random()
    assert_as_the_reference(out, x=sequences(sample(7, 5), [3, 4]))
    assert served == [True]


def test_cells_and_initial_states(served):
    x, h0 = fluid.data("x", [None, 5], lod_level=1), fluid.data("h0", [None, 4])
    states = layers.dynamic_lstm(layers.fc(x, 16), 16)[1], recurrence("gru", x, 4, h_0=h0)
    outs = [layers.fc(each, 2) for each in states]
    start_at_random()
    for out in outs:
        assert_as_the_reference(out, x=sequences(sample(7, 5), [3, 4]), h0=sample(2, 4))
    assert served == [True, True]


def test_an_operator_without_a_rule_ends_a_run(served):
    x = recurrence("gru", fluid.data("x", [None, 5], lod_level=1), 4, candidate_activation="relu")
    out = layers.fc(layers.fc(x, 3), 2)
    start_at_random()
    assert_as_the_reference(out, x=sequences(sample(7, 5), [3, 4]))
    assert served == [True]


@pytest.mark.parametrize(("lengths", "taken"), [([0, 0], False), ([30] * 3000, True)])
def test_empty_and_huge_batches(lengths, taken, served):
    out = bidirectional("gru", layers.embedding(words(), [WORDS, 6]), 8)
    start_at_random()
    assert_as_the_reference(out, words=sentences(lengths))
    assert served == [taken]


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_random_views_and_copies(seed, dtype, served):
    rng = np.random.default_rng(seed)
    given = rng.integers(-99, 99, rng.choice([1, 2, 4, 18], 4)).astype(dtype)
    pairs = [(fluid.data("x", given.shape, dtype), given)]
    for _ in range(8):
        x, array = pairs[rng.integers(len(pairs))]
        axis, order = int(rng.integers(array.ndim)), rng.permutation(array.ndim).tolist()
        tail = np.take(array, range(array.shape[axis] // 2, array.shape[axis]), axis)
        match rng.integers(5):
            case 0:
                pairs.append((layers.transpose(x, order), array.transpose(order)))
            case 1:
                pairs.append((layers.reshape(x, [0, -1]), array.reshape(len(array), -1)))
            case 2:
                pairs.append((layers.slice(x, [axis], [array.shape[axis] // 2], [999]), tail))
            case 3:
                pairs.append((layers.stack([x, x], axis), np.stack([array] * 2, axis)))
            case 4:
                pairs += zip(layers.split(layers.concat([x, x], axis), 2, axis), [array] * 2)
    x, array = pairs[-1]
    pairs.append((layers.concat([x, x], 0), np.concatenate([array] * 2)))
    wanted = [*pairs[1::2], pairs[-1]]
    for ours, (_, expected) in zip(run([x for x, _ in wanted], x=given), wanted, strict=True):
        np.testing.assert_array_equal(ours, expected, strict=True)
    assert served == [True]


def test_memory_is_reused_along_a_chain():
    recorder = Recorder()
    x = recorder.empty(1000)
    for _ in range(50):
        x, read = x.clone(), x
        recorder.used([read])
    assert recorder.finish([], threads=1).arena == 2 * 1024


@pytest.mark.parametrize("bad", [-1, WORDS, 2**40])
def test_a_bad_id_is_named_and_the_next_batch_is_served(bad, served):
    tags = tagger()
    start_at_random()
    with pytest.raises(EnforceNotMet, match=f"lookup_table: the id {bad} is outside"):
        run(tags, words=sequences([[1], [bad]], [2]))
    assert_as_the_reference(tags, words=sentences([2]))
    assert served == [False, True]


@pytest.mark.parametrize(
    ("name", "shape", "operator"),
    [
        ("embedding_0.w_0", (WORDS, 5), "mul"),
        ("gru_0.b_0", (1, 3), "gru"),
        ("fc_2.w_0", (4, TAGS), "mul"),
        ("fc_2.b_0", (2,), "elementwise_add"),
        ("moves", (TAGS, TAGS), "crf_decoding"),
    ],
)
def test_a_weight_of_the_wrong_shape_never_reaches_native_code(name, shape, operator, served):
    tags = tagger()
    start()
    store(name, np.ones(shape))
    with pytest.raises(EnforceNotMet, match=f"operator {operator}"):
        run(tags, words=sentences([4]))
    assert not any(served)


def test_new_weights_are_seen_and_old_results_stay(served):
    out = layers.fc(recurrence("gru", layers.embedding(words(), [WORDS, 6]), 5), 3)
    start_at_random()
    first = fetched(out, {"words": sentences([6])})
    before = np.array(first)
    names = [each.name for each in fluid.default_main_program().all_parameters()]
    for name in names:
        store(name, stored(name) + 0.3)
        assert_as_the_reference(out, words=sentences([6]))
    np.testing.assert_array_equal(np.array(first), before)
    assert served == [True] * (1 + len(names))


def test_gradients_pass_through_frozen_layers():
    x = fluid.data("x", [None, 5], lod_level=1)
    x.stop_gradient = False
    (grad,) = fluid.gradients(layers.reduce_sum(layers.fc(recurrence("gru", x, 4), 2)), x)
    start_at_random()
    assert_as_the_reference(grad, x=sequences(sample(7, 5), [3, 4]))


def test_threads_share_a_command_buffer(tmp_path, served):
    tags = tagger()
    start_at_random()
    fluid.io.save_inference_model(str(tmp_path), ["words"], [tags], fluid.Executor(PLACE))
    predictor = fluid.core.create_paddle_predictor(fluid.core.AnalysisConfig(str(tmp_path)))

    def predict(seed):
        ids = np.array(sentences([20 + seed % 3], seed))
        return predictor.run([fluid.core.PaddleTensor(ids, lod=[[0, len(ids)]])])[0].as_ndarray()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(predict, range(300)))
    for seed, result in enumerate(together):
        np.testing.assert_array_equal(result, predict(seed))
    assert served == [True] * 600


def test_an_empty_part_of_a_feed_is_fetched(served):
    x = fluid.data("x", [None, None, 4])
    fetches = [layers.split(x, [2, -1], 1)[1], layers.tanh(x)]
    values = sample(3, 2, 4)
    rest, squashed = run(fetches, x=values)
    assert served == [True] and rest.shape == (3, 0, 4)
    np.testing.assert_allclose(squashed, np.tanh(values), atol=1e-6)


def test_threads_that_take_turns_keep_one_large_arena():
    sums = layers.reduce_sum(fluid.data("x", [None, 1]) * fluid.data("y", [1, None]), 1)
    x, y, scope = sample(2100, 1), sample(1, 2100), fluid.global_scope()
    program, executor = fluid.default_main_program(), fluid.Executor(PLACE)
    arguments = program, {"x": x, "y": y}, [sums]
    executor.run(*arguments)
    release_arenas()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for thread in first, second, first:
            (got,) = thread.submit(executor.run, *arguments, scope=scope).result()
            np.testing.assert_allclose(got, x[:, 0] * y.sum(), atol=1e-3)
        assert release_arenas() == pytest.approx(4 * 2100**2, rel=0.01)
    assert release_arenas() == 0


def test_weight_decay_leaves_a_step_in_one_launch(served):
    loss = layers.mean(layers.fc(layers.fc(fluid.data("x", [None, 4]), 5000, act="relu"), 1))
    fluid.optimizer.SGD(0.1, regularization=fluid.regularizer.L2Decay(0.1)).minimize(loss)
    start()
    run(loss, x=sample(3, 4))
    assert served == [True]


def test_lengths_that_no_command_reads_share_a_recording(served, monkeypatch):
    x, y = (fluid.data(name, [None, 4], lod_level=1) for name in "xy")
    outs = [layers.fc(layers.reshape(layers.fc(each, 6), [-1, 6]), 2) for each in (x, y)]
    start_at_random()
    finished, finish = [], Recorder.finish
    monkeypatch.setattr(Recorder, "finish", lambda *given: finished.append(1) or finish(*given))
    for first, second in ([2, 3], [2, 3]), ([1, 1, 1, 1, 1], [5]), ([4, 1], [0, 5]):
        feed = {"x": sequences(sample(5, 4), first), "y": sequences(sample(5, 4), second)}
        found = fluid.Executor(PLACE).run(None, feed, outs, return_numpy=False)
        assert [each.recursive_sequence_lengths() for each in found] == [[first], [second]]
    assert (served, len(finished)) == ([True] * 3, 1)


def test_the_layers_after_a_pooling_train_as_a_launch_of_their_own(served):
    pooled = layers.sequence_pool(layers.embedding(words(), [WORDS, 6], is_sparse=True), "sum")
    loss = layers.mean(layers.fc(layers.fc(pooled, 5, act="tanh"), 2, act="tanh"))
    fluid.optimizer.SGD(0.1).minimize(loss)
    feed = {"words": sentences([3, 1, 4, 2])}
    assert_pass_changes_nothing("make_command_buffers", [loss], feed, steps=1)
    assert served == [True] * 3


def test_a_cross_entropy_of_probabilities_is_a_command(served):
    x, label = fluid.data("x", [None, 2]), fluid.data("label", [None, 1], "int64")
    out = layers.cross_entropy(x * 0.5, label, ignore_index=7)
    probs = np.float32([[0.5, 1.5], [0, 2], [-1, 1], [np.nan, 1]])
    (found,) = run([out], x=probs, label=np.array([[1], [0], [0], [7]]))
    np.testing.assert_allclose(found[:, 0], [-np.log(0.75), 1e20, np.nan, 0], rtol=1e-6)
    with pytest.raises(EnforceNotMet, match="label 2"):
        run([out], x=probs, label=np.array([[1], [1], [2], [7]]))
    (found,) = run([out], x=probs, label=np.array([[1], [1], [1], [7]]))
    np.testing.assert_allclose(found[:, 0], [-np.log(0.75), 0, np.log(2), 0], rtol=1e-6)
    assert served == [False, False, True]  # A probability of zero or less is left to the reference.
