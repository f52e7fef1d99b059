"""A predictor multiplies an embedding table once by the input weights of a recurrence."""

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.compiler import Options, optimized_graph
from refluid.compiler.passes import recurrences
from refluid.core.dispatch import reference_mode
from refluid.errors import EnforceNotMet
from refluid.runtime import settings
from running import PLACE, sequences, start, store

WORDS = 30


def encoder(kind="gru", directions=(False, True), size=5, **options):
    ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
    x = layers.embedding(ids, [WORDS, 7], param_attr="table", **options)
    if kind == "gru":
        ways = [layers.dynamic_gru(layers.fc(x, 3 * size), size, is_reverse=r) for r in directions]
    else:
        ways = [
            layers.dynamic_lstm(layers.fc(x, 4 * size), 4 * size, is_reverse=r)[0]
            for r in directions
        ]
    return layers.concat(ways, 1) if len(ways) > 1 else ways[0]


def is_projected(out, serving=True):
    options = Options(serving=serving, verify=True)
    graph = optimized_graph(fluid.default_main_program().ir, ["ids"], [out.name], options)
    return any(node.type == "project_table" for node in graph.prelude)


def predictor_of(out, folder):
    executor, rng = start(), np.random.default_rng(0)
    for each in fluid.default_main_program().all_parameters():
        store(each.name, rng.normal(0, 0.3, each.shape))
    fluid.io.save_inference_model(str(folder), ["ids"], [out], executor)
    return fluid.core.create_paddle_predictor(fluid.core.AnalysisConfig(str(folder)))


def predict(predictor, ids, lengths):
    lod = [np.cumsum([0, *lengths]).tolist()] if lengths else []
    return predictor.run([fluid.core.PaddleTensor(ids, lod=lod)])[0].as_ndarray()


def assert_as_the_reference(predictor, out, lengths):
    ids = np.arange(sum(lengths))[:, None] * 7 % WORDS
    with reference_mode():
        expected = fluid.Executor(PLACE).run(
            None, {"ids": sequences(ids, lengths)}, [out], return_numpy=False
        )[0]
    np.testing.assert_allclose(predict(predictor, ids, lengths), expected, 1e-4, 1e-5)


@pytest.mark.parametrize("disabled", [(), ["project_tables"], ["make_command_buffers"]])
@pytest.mark.parametrize(
    "options",
    [{}, {"kind": "lstm", "size": 33}, {"directions": [True], "padding_idx": 7}],
    ids=["gru", "lstm", "padded"],
)
def test_the_states_are_the_same(options, disabled, tmp_path):
    out = encoder(**options)
    assert is_projected(out) and not is_projected(out, serving=False)
    with settings.changed(disabled_passes=frozenset(disabled)):
        predictor = predictor_of(out, tmp_path)
        for lengths in [1], [4, 0, 2], [3, 9] * 40, [0]:
            assert_as_the_reference(predictor, out, lengths)


@pytest.mark.parametrize("name", ["table", "fc_0.w_0", "fc_1.b_0"])
def test_it_follows_a_weight_that_is_set(name, tmp_path):
    out = encoder()
    predictor = predictor_of(out, tmp_path)
    assert_as_the_reference(predictor, out, [5])
    tensor = predictor.scope().find_var(name).get_tensor()
    store(name, -np.array(tensor))
    tensor.set(-np.array(tensor), PLACE)
    assert_as_the_reference(predictor, out, [5])


@pytest.mark.parametrize(
    ("ids", "lengths", "message"),
    [
        ([[1], [WORDS]], [2], "lookup_table: the id 30 is out"),
        ([[-1], [0]], [2], "lookup_table: the id -1 is out"),
        ([[1], [2]], [], "gru: .*(LoD|sequences)"),
    ],
)
def test_bad_input_names_the_operator_that_the_model_has(ids, lengths, message, tmp_path):
    predictor = predictor_of(encoder(), tmp_path)
    with pytest.raises(EnforceNotMet, match=message):
        predict(predictor, np.array(ids), lengths)


def test_a_large_table_is_left_alone(monkeypatch):
    out = encoder()
    monkeypatch.setattr(recurrences, "_MOST_PROJECTED", WORDS * 2 * 15 - 1)
    assert not is_projected(out)
