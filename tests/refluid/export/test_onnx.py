import importlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import paddle.fluid as fluid
from cases import Built, flat
from paddle.fluid import layers
from refluid.errors import EnforceNotMet, Unsupported
from refluid.export.onnx.converters import CONVERTERS
from refluid.export.onnx.converters.registry import Converter
from refluid.export.onnx.examples import lengths_name
from refluid.export.onnx.model import to_onnx
from refluid.export.onnx.translation import BUILT_IN
from refluid.runtime.checkpoint.variables import stored_tensors
from refluid.runtime.inference_model import InferenceModel

TABLES = sorted(path.stem for path in (Path(__file__).parents[2] / "tables").glob("*.py"))
TESTED_IN_NETWORKS = {
    *("crf_decoding", "is_empty", "rnn", "to_scalar"),
    # What the compiler makes of a StaticRNN.
    *("split_steps", "stack_steps"),
    *("v2_outer_sequences", "v2_windows"),
}
RANDOM = np.random.default_rng(1)


def model_of(feeds, fetches, program=None, scope=None):
    if program is None:
        program, scope = fluid.default_main_program().clone(for_test=True), fluid.global_scope()
        fluid.Executor(fluid.CPUPlace()).run(fluid.default_startup_program())
        for parameter in program.all_parameters():
            values = RANDOM.uniform(-0.5 if parameter.trainable else 0.5, 0.6, parameter.shape)
            scope.find_var(parameter.name).get_tensor().set(values.astype("float32"))
    model = InferenceModel(program.ir, [v.name for v in feeds], [v.name for v in fetches], {})
    model.tensors = stored_tensors(scope, [var.name for var in model.weights()])
    return model


def run(exported, inputs):
    onnx.checker.check_model(exported.data)
    return onnxruntime.InferenceSession(exported.data).run(None, inputs)


def kinds(exported):
    return {node.op_type for node in onnx.load_from_string(exported.data).graph.node}


def test_every_table_row_gives_its_values_or_is_refused_by_name():
    exercised = set()
    for case in (c for table in TABLES for c in importlib.import_module(f"tables.{table}").CASES):
        built, inputs = Built(case), {}
        operators = {op.type for _, op in built.program.ir.walk()}
        if case.random or not operators <= {*CONVERTERS, *BUILT_IN}:
            continue
        if not all(np.isfinite(each.array).any() for each in flat(case.outputs).values()):
            continue
        # ONNX's recurrences take their gates in another order, so their weights must be stored.
        for key in [key for key in built.feeds if key.startswith("WeightList")]:
            weight = built.inputs.pop(key)
            weight.persistable = True
            built.scope.var(weight.name).get_tensor().set(built.feeds.pop(key).array)
        for key, (array, lengths) in built.feeds.items():
            name = built.inputs[key].name
            inputs[name] = array
            for depth, level in enumerate(lengths[::-1]):
                inputs[lengths_name(name, depth)] = np.array(level, "int64")
        model = model_of(built.inputs.values(), built.outputs.values(), built.program, built.scope)
        try:
            results = run(to_onnx(model, [inputs]), inputs)
        except Unsupported:
            continue
        for got, wanted in zip(results, flat(case.outputs).values()):
            np.testing.assert_allclose(got, wanted.array, rtol=2e-4, atol=1e-5, err_msg=str(case))
        exercised |= operators
    assert CONVERTERS.keys() - exercised <= TESTED_IN_NETWORKS


def words(name="words"):
    ids = fluid.data(name, [None, 1], "int64", lod_level=1)
    return ids, layers.embedding(ids, [13, 6], padding_idx=0)


def assert_agrees_on_new_batches(ids, outputs):
    exported = to_onnx(model_of([ids], outputs))
    assert (exported.inputs, exported.batches) == (["words", "words_lengths"], 5)
    for lengths in ([1], [0], [], [0, 40, 0, 2], RANDOM.integers(6, size=17).tolist()):
        rows = RANDOM.integers(13, size=(sum(lengths), 1))
        feed = {"words": fluid.create_lod_tensor(rows, [lengths], fluid.CPUPlace())}
        wanted = fluid.Executor(fluid.CPUPlace()).run(None, feed, outputs, return_numpy=False)
        got = run(exported, {"words": rows, "words_lengths": np.array(lengths, "int64")})
        for ours, theirs in zip(wanted, got):
            np.testing.assert_allclose(theirs, np.array(ours), rtol=1e-3, atol=1e-4, strict=True)
    return exported


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("origin_mode", [False, True])
@pytest.mark.parametrize("activation, kind", [("tanh", "GRU"), ("sigmoid", "Scan")])
def test_gru(reverse, origin_mode, activation, kind):
    ids, rows = words()
    h0 = layers.fc(layers.sequence_pool(rows, "last"), 4)
    options = {"is_reverse": reverse, "origin_mode": origin_mode}
    options["candidate_activation"] = activation
    projected = layers.dynamic_gru(layers.fc(rows, 12), 4, h_0=h0, **options)
    bare = layers.dynamic_gru(layers.concat([rows, rows], 1), 4, bias_attr=False, **options)
    assert kind in kinds(assert_agrees_on_new_batches(ids, [projected, bare]))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("peepholes", [False, True])
@pytest.mark.parametrize("outputs, kind", [(1, "LSTM"), (2, "Scan")])
def test_lstm(reverse, peepholes, outputs, kind):
    ids, rows = words()
    h0, c0 = (layers.fc(layers.sequence_pool(rows, way), 4) for way in ("first", "average"))
    options = {"is_reverse": reverse, "use_peepholes": peepholes}
    states = layers.dynamic_lstm(layers.fc(rows, 16), 16, h0, c0, **options)
    assert kind in kinds(assert_agrees_on_new_batches(ids, list(states[:outputs])))


def test_pooling_convolution_attention_and_decoding():
    ids, rows = words()
    ways = ("average", "sum", "sqrt", "max", "first", "last")
    outputs = [layers.sequence_pool(rows, way, pad_value=-2.0) for way in ways]
    spread = layers.lod_reset(layers.sequence_expand(outputs[0], rows), rows)
    outputs.append(layers.sequence_softmax(layers.fc([spread, rows], 1)))
    emission = layers.sequence_conv(rows, 5, filter_size=4)
    layers.create_parameter([7, 5], "float32", name="crfw")
    outputs += [emission, layers.crf_decoding(emission, fluid.ParamAttr("crfw"))]
    assert_agrees_on_new_batches(ids, outputs)


def test_a_dynamic_rnn_with_attention_over_a_static_input():
    ids, rows = words()
    first = layers.fc(layers.sequence_pool(rows, "max"), 6)
    rnn = layers.DynamicRNN()
    with rnn.block():
        row, whole = rnn.step_input(rows), rnn.static_input(rows)
        state = rnn.memory(init=first, need_reorder=True)
        scores = layers.fc([whole, layers.sequence_expand_as(state, whole)], 1)
        weighted = layers.elementwise_mul(whole, layers.sequence_softmax(scores), axis=0)
        new = layers.fc([row, state, layers.sequence_pool(weighted, "sum")], 6, act="tanh")
        rnn.update_memory(state, new)
        rnn.output(new)
    outputs = [rnn(), layers.sequence_last_step(rnn())]
    assert "Loop" in kinds(assert_agrees_on_new_batches(ids, outputs))


def assert_agrees_on(feed, outputs, batches):
    exported = to_onnx(model_of([feed], outputs))
    for batch in batches:
        wanted = fluid.Executor(fluid.CPUPlace()).run(None, {feed.name: batch}, outputs)
        for ours, theirs in zip(wanted, run(exported, {feed.name: batch}), strict=True):
            np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-4, strict=True)


def test_a_static_rnn_has_a_free_batch():
    x = fluid.data("x", [3, None, 2])
    rnn = layers.StaticRNN()
    with rnn.step():
        row = rnn.step_input(x)
        state = rnn.memory(shape=[-1, 4], batch_ref=row)
        new = layers.fc([row, state], 4, act="tanh")
        rnn.update_memory(state, new)
        rnn.step_output(new)
    assert_agrees_on(x, [rnn()], [RANDOM.normal(size=(3, n, 2)).astype("f") for n in (1, 9)])


def test_a_loop_and_a_branch_follow_the_data():
    x = fluid.data("x", [None, 2])
    (halved,) = layers.while_loop(lambda y: layers.reduce_sum(y) > 1, lambda y: y / 2, [x * 1.0])
    chosen = layers.cond(layers.shape(x)[0] > 2, lambda: x + 1, lambda: x * 3)
    batches = [np.full((n, 2), value, "f") for n, value in ((1, 0.1), (9, 500), (0, 0))]
    assert_agrees_on(x, [halved, chosen, layers.is_empty(x)], batches)


def test_a_branch_that_no_example_takes_is_refused():
    x = fluid.data("x", [None, 2])
    y = layers.cond(layers.reduce_sum(x) < 0, lambda: x + 1, lambda: x * 3)
    model = model_of([x], [y])
    with pytest.raises(Unsupported, match="block runs on none of the examples"):
        to_onnx(model)
    exported = to_onnx(model, [{"x": np.full((1, 2), value, "f")} for value in (-1, 1)])
    assert run(exported, {"x": np.float32([[-5, 2]])})[0].tolist() == [[-4, 3]]


def test_an_output_with_new_sequences_comes_with_their_lengths():
    x = fluid.data("x", [None, 3], lod_level=1)
    exported = to_onnx(model_of([x], [layers.ctc_greedy_decoder(x, blank=0)]))
    scores = np.eye(3, dtype="f")[[1, 1, 0, 1, 0, 2]]
    tokens, lengths = run(exported, {"x": scores, "x_lengths": np.array([4, 1, 1])})
    assert exported.outputs[1] == f"{exported.outputs[0]}_lengths"
    assert (tokens.ravel().tolist(), lengths.tolist()) == ([1, 1, 2], [2, 0, 1])


def test_crf_decoding_of_a_padded_batch_with_labels():
    emission = fluid.data("emission", [None, None, 3])
    lengths, labels = fluid.data("lengths", [None], "int64"), fluid.data("y", [None, None], "int64")
    layers.create_parameter([5, 3], "float32", name="crfw")
    outputs = [
        layers.crf_decoding(emission, fluid.ParamAttr("crfw"), y, lengths) for y in (None, labels)
    ]
    exported = to_onnx(model_of([emission, lengths, labels], outputs))
    feed = {"emission": RANDOM.normal(size=(3, 6, 3)).astype("float32")}
    feed |= {"lengths": np.array([6, 0, 1]), "y": RANDOM.integers(3, size=(3, 6))}
    wanted = fluid.Executor(fluid.CPUPlace()).run(None, feed, outputs)
    np.testing.assert_array_equal(run(exported, feed), wanted)


def test_an_image_network_has_a_free_batch_and_free_sizes():
    images = fluid.data("images", [None, 3, None, None])
    x = layers.batch_norm(layers.conv2d(images, 4, 9, stride=2, padding="SAME"), "relu")
    x = layers.pool2d(layers.conv2d(x, 4, 9), 3, "max", 2, 1)
    y = layers.fc(layers.dropout(layers.pool2d(x, global_pooling=True), 0.2), 3, act="softmax")
    model = model_of([images], [y])
    batch = RANDOM.normal(size=(7, 3, 41, 50)).astype("float32")
    program = fluid.default_main_program().clone(for_test=True)
    wanted = fluid.Executor(fluid.CPUPlace()).run(program, {"images": batch}, [y])
    np.testing.assert_allclose(run(to_onnx(model), {"images": batch}), wanted, atol=1e-5)


def test_nested_sequences_take_lengths_for_each_level():
    x = fluid.data("x", [None, 1], lod_level=2)
    exported = to_onnx(model_of([x], [layers.sequence_pool(layers.sequence_pool(x, "sum"), "max")]))
    inputs = {"x": np.float32([[1], [2], [4], [8]]), "x_lengths": np.array([2, 1, 1])}
    assert run(exported, inputs | {"x_outer_lengths": np.array([2, 1])})[0].tolist() == [[4], [8]]


def test_names_stay_as_they_are_even_if_the_exporter_would_use_them():
    feeds = [fluid.data(name, [None, 2]) for name in ("c", "add", "词 'a'\n")]
    y = layers.fc(feeds[0] + feeds[1] + feeds[2], 2, param_attr="matmul")
    exported = to_onnx(model_of(feeds, [y, y, feeds[0]]))
    assert exported.inputs == [feed.name for feed in feeds] and exported.outputs[0] == y.name


def test_everything_that_cannot_be_exported_is_listed_at_once():
    x = fluid.data("x", [None, 2, None, None])
    pooled = layers.pool2d(layers.temporal_shift(layers.temporal_shift(x, 1), 1), 2, "max", 2, 0)
    y = layers.pool2d(pooled, 2, "max", 2, ceil_mode=True) + layers.uniform_random([1])
    layers.random_crop(x, [1, 1])
    with pytest.raises(Unsupported) as refusal:
        to_onnx(model_of([x], [y]))
    assert str(refusal.value).partition(": ")[2] == (
        "pool2d with ceil_mode and a stride on images of no fixed size, "
        "temporal_shift (2 times), uniform_random"
    )


def test_an_attribute_that_a_converter_overlooks_is_refused(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "elu", Converter(lambda x: x.op("Elu"), ()))
    x = fluid.data("x", [None, 2])
    with pytest.raises(Unsupported, match=r"elu with alpha=0\.5"):
        to_onnx(model_of([x], [layers.elu(x, 0.5)]))


def test_a_wrong_conversion_fails_the_check(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "tanh", Converter(lambda x: x.op("Tanh") * 1.01, ()))
    x = fluid.data("x", [None, 2])
    with pytest.raises(EnforceNotMet, match="disagrees with refluid on the output 'tanh_0"):
        to_onnx(model_of([x], [layers.tanh(x)]))


def test_a_crop_by_padding_and_an_axis_within_one_rank():
    x, y = fluid.data("x", [1, 1, 3, 4]), fluid.data("y", [4, 1, 1, 1])
    out = layers.elementwise_add(layers.pad2d(x, [2, -2, -1, 1], "reflect"), y, axis=3)
    image, bias = RANDOM.random((1, 1, 3, 4), "float32"), RANDOM.random((4, 1, 1, 1), "float32")
    (found,) = run(to_onnx(model_of([x, y], [out])), {"x": image, "y": bias})
    padded = np.pad(image, [(0, 0), (0, 0), (2, 0), (0, 1)], "reflect")
    np.testing.assert_allclose(found, padded[:, :, :-2, 1:] + bias.ravel(), rtol=1e-6)
