from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.backends.cpu.pipelines import Pipeline
from refluid.compiler import PASS_NAMES
from refluid.core.dispatch import reference_mode
from refluid.errors import EnforceNotMet
from refluid.runtime import settings
from running import PLACE, planned, run, sequences, start, store, stored

WORDS, TAGS = 30, 7


@pytest.fixture
def served(monkeypatch):
    """For each batch offered to a pipeline, whether it took it."""
    taken, real = [], Pipeline.run

    def spy(*arguments):
        result = real(*arguments)
        taken.append(result is not None)
        return result

    monkeypatch.setattr(Pipeline, "run", spy)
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


def test_a_tagger_is_one_pipeline(served):
    tags = tagger()
    assert [n.type for n in planned([tags], ["words"]).nodes] == ["run_pipeline", "if_declined"]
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


def test_a_skipped_id_gives_zeros_in_a_pipeline(served):
    out = recurrence("gru", layers.embedding(words(), [WORDS, 4]), 3)
    fluid.default_main_program().global_block().ops[0]._set_attr("skip_minus_one", True)
    start_at_random()
    assert_as_the_reference(out, words=sequences([[3], [-1], [5]], [3]))
    with pytest.raises(EnforceNotMet, match="the id -2 is outside"):
        run(out, words=sequences([[-2]], [1]))
    assert served == [True, False]


def test_a_value_with_two_readers_ends_a_pipeline(served):
    lower = recurrence("lstm", fluid.data("x", [None, 5], lod_level=1), 4)
    out = lower + recurrence("gru", lower, 4)
    start_at_random()
    assert_as_the_reference(out, x=sequences(sample(7, 5), [3, 4]))
    assert served == [True, True]


def test_what_a_stage_cannot_do_is_left_to_the_layers(served):
    x = fluid.data("x", [None, 5], lod_level=1)
    h0 = layers.create_parameter([2, 4], "float32")
    _, cell = layers.dynamic_lstm(layers.fc(x, 16), 16)
    outs = (
        cell,
        recurrence("gru", x, 4, candidate_activation="relu"),
        recurrence("gru", x, 4, h_0=h0),
    )
    start_at_random()
    for out in outs:
        assert_as_the_reference(out, x=sequences(sample(7, 5), [3, 4]))
    assert not any(served)


@pytest.mark.parametrize("lengths", [[0, 0], [30] * 3000], ids=["empty", "huge"])
def test_declined_batches(lengths, served):
    out = bidirectional("gru", layers.embedding(words(), [WORDS, 6]), 8)
    start_at_random()
    assert_as_the_reference(out, words=sentences(lengths))
    assert served == [False]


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


def test_threads_share_a_pipeline(tmp_path, served):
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
