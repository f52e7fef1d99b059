"""What a step on a GPU launches and waits for, counted on the stand-ins of `simulated_gpu`."""

import numpy as np
import pytest

import paddle.fluid as fluid
import simulated_gpu
from cluster.job_script import fresh, state
from paddle.fluid import dygraph, layers, optimizer
from refluid.runtime import settings

pytestmark = pytest.mark.filterwarnings("error:this program runs without", "error:refluid's GPU")
RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype("float32")


def class_loss(features):
    label = fluid.data("label", [None, 1], "int64")
    return layers.mean(layers.softmax_with_cross_entropy(layers.fc(features, 3), label))


def mlp():
    return layers.fc(layers.fc(fluid.data("x", [None, 6]), 5, act="relu"), 5), {"x": floats(4, 6)}


def conv_bn(x, width, size, act=None, groups=1):
    x = layers.conv2d(x, width, size, padding=size // 2, groups=groups, bias_attr=False)
    return layers.batch_norm(x, act=act)


def resnet():
    x = layers.pool2d(conv_bn(fluid.data("x", [None, 3, 8, 8]), 4, 3, "relu"), 3, "max", 2, 1)
    x = layers.elementwise_add(conv_bn(conv_bn(x, 4, 3, "relu"), 4, 1), x, act="relu")
    return layers.pool2d(x, pool_type="avg", global_pooling=True), {"x": floats(4, 3, 8, 8)}


def mobilenet():
    x = conv_bn(fluid.data("x", [None, 3, 6, 6]), 4, 3, "relu6")
    x = x + conv_bn(conv_bn(conv_bn(x, 8, 1, "relu6"), 8, 3, "relu6", groups=8), 4, 1)
    return layers.pool2d(x, pool_type="avg", global_pooling=True), {"x": floats(4, 3, 6, 6)}


def attention(x, bias=None, dropout=lambda x: x):
    def heads():
        return layers.transpose(layers.reshape(layers.fc(x, 16, 2), [0, 0, 2, 8]), [0, 2, 1, 3])

    scores = layers.matmul(heads(), heads(), transpose_y=True, alpha=0.125)
    mixed = layers.matmul(
        dropout(layers.softmax(scores if bias is None else scores + bias)), heads()
    )
    mixed = layers.reshape(layers.transpose(mixed, [0, 2, 1, 3]), [0, 0, 16])
    x = layers.layer_norm(x + dropout(layers.fc(mixed, 16, 2)), begin_norm_axis=2)
    hidden = layers.fc(layers.fc(x, 8, 2, act="gelu"), 16, 2)
    return layers.layer_norm(x + dropout(hidden), begin_norm_axis=2)


def transformer():
    x = attention(fluid.data("x", [None, 5, 16]))
    return layers.reduce_mean(x, dim=1), {"x": floats(4, 5, 16)}


def bert():
    def dropout(x):
        return layers.dropout(x, 0.1, dropout_implementation="upscale_in_train")

    words = fluid.data("words", [None, 5, 1], "int64")
    mask = layers.clip(layers.cast(words, "float32"), 0.0, 1.0)
    bias = layers.scale(layers.matmul(mask, mask, transpose_y=True), 1e4, -1.0, False)
    bias = layers.stack([bias] * 2, axis=1)
    bias.stop_gradient = True
    x = attention(dropout(layers.embedding(words, [9, 16])), bias, dropout)
    first = layers.fc(layers.slice(x, [1], [0], [1]), 4, act="tanh")
    return first, {"words": RNG.integers(0, 9, (4, 5, 1))}


def language_model():
    x = layers.embedding(fluid.data("words", [2, 2, 1], "int64"), [9, 4])
    zeros, rnn = layers.fill_constant([2, 4], "float32", 0.0), layers.StaticRNN()
    with rnn.step():
        below, hidden, cell = rnn.step_input(x), rnn.memory(init=zeros), rnn.memory(init=zeros)
        i, j, f, o = layers.split(layers.fc(layers.concat([below, hidden], 1), 16), 4, 1)
        new_cell = cell * layers.sigmoid(f) + layers.sigmoid(i) * layers.tanh(j)
        above = layers.tanh(new_cell) * layers.sigmoid(o)
        rnn.update_memory(hidden, above)
        rnn.update_memory(cell, new_cell)
        rnn.step_output(above)
    return layers.reshape(rnn(), [-1, 4]), {"words": RNG.integers(0, 9, (2, 2, 1))}


def mixed_precision():
    decorate = fluid.contrib.mixed_precision.decorate
    return decorate(optimizer.SGD(0.1), None, 2.0**20, 2, 1, decr_ratio=2.0**-4)


RULES = {
    "Adam": lambda: optimizer.Adam(0.01),
    "Momentum": lambda: optimizer.Momentum(0.01, 0.9, use_nesterov=True),
    "global norm": lambda: optimizer.SGD(0.1, grad_clip=fluid.clip.GradientClipByGlobalNorm(0.1)),
    "norm": lambda: optimizer.Adagrad(0.1, grad_clip=fluid.clip.GradientClipByNorm(0.1)),
    "piecewise": lambda: optimizer.SGD(layers.piecewise_decay([2, 5], [0.3, 0.1, 0.02])),
    "warmup": lambda: optimizer.Adam(
        layers.linear_lr_warmup(layers.polynomial_decay(0.1, 6), 4, 0.0, 0.1),
        regularization=fluid.regularizer.L2Decay(0.1),
    ),
    "cosine": lambda: optimizer.RMSProp(layers.cosine_decay(0.01, 2, 5)),
    "mixed precision": mixed_precision,
}


def waits_and_calls(run):
    """What the run waits for before its fetch, which is its last wait, and what it calls."""
    simulated_gpu.waits.clear()
    simulated_gpu.calls.clear()
    run()
    assert simulated_gpu.calls[-1] == "aten._to_copy.default"
    return simulated_gpu.waits[:-1], list(simulated_gpu.calls)


def assert_never_waits_and_is_replayed(run):
    run()
    assert waits_and_calls(run)[0] == []
    run()  # The capture, and then its check.
    run()
    waits, calls = waits_and_calls(run)
    assert waits == [] and calls.count("graph") == 1
    moves = {"graph", "_to_copy", "_foreach_copy_", "empty_like", "detach"}
    assert {call.removeprefix("aten.").partition(".")[0] for call in calls} <= moves


@pytest.mark.parametrize(
    ("model", "rule"),
    [
        *((mlp, rule) for rule in RULES),
        (resnet, "Momentum"),
        (resnet, "mixed precision"),
        (mobilenet, "Momentum"),
        (transformer, "Adam"),
        (bert, "Adam"),
        (language_model, "global norm"),
    ],
)
def test_a_step_of_fixed_shapes_never_waits(model, rule, simulated_gpus):
    features, feed = model()
    loss, feed["label"] = class_loss(features), RNG.integers(0, 3, (4, 1))
    RULES[rule]().minimize(loss)
    executor = fluid.Executor(fluid.CUDAPlace(0))
    executor.run(fluid.default_startup_program())
    assert_never_waits_and_is_replayed(lambda: executor.run(feed=feed, fetch_list=[loss]))


@pytest.mark.parametrize("model", [resnet, mobilenet, bert])
def test_a_predictor_of_fixed_shapes_never_waits(model, simulated_gpus, tmp_path):
    (features, feed), executor = model(), fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    fluid.io.save_inference_model(str(tmp_path), list(feed), [features], executor)
    config = fluid.core.AnalysisConfig(str(tmp_path))
    config.enable_use_gpu(100, 0)
    predictor = fluid.core.create_paddle_predictor(config)
    inputs = list(map(fluid.core.PaddleTensor, feed.values()))
    assert_never_waits_and_is_replayed(lambda: predictor.run(inputs)[0].as_ndarray())


@pytest.mark.parametrize(
    ("rule", "disabled"), [*((rule, []) for rule in RULES), ("warmup", ["predicate_branches"])]
)
def test_training_matches_the_cpu(rule, disabled, any_gpu):
    states, feed = [], {"x": floats(4, 6), "label": RNG.integers(0, 3, (4, 1))}
    for place in fluid.CPUPlace(), fluid.CUDAPlace(0):
        with fresh(seed=1) as on_cpu, settings.changed(disabled_passes=frozenset(disabled)):
            RULES[rule]().minimize(class_loss(mlp()[0]))
            on_cpu.run(fluid.default_startup_program())
            for _ in range(8):
                fluid.Executor(place).run(feed=feed)
            states.append(state())
    tolerance = 1e-2 if rule == "mixed precision" else 1e-4
    for name, expected in states[0].items():
        np.testing.assert_allclose(states[1][name], expected, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize("rule", ["Adam", "Momentum"])
def test_the_launches_of_an_update_do_not_grow_with_the_parameters(rule, simulated_gpus):
    counts = []
    for depth in 2, 6:
        with fresh(seed=1):
            total = sum(layers.create_parameter([3, 100], "float32") for _ in range(depth))
            loss, executor = layers.mean(total), fluid.Executor(fluid.CUDAPlace(0))
            RULES[rule]().minimize(loss)
            executor.run(fluid.default_startup_program())
            simulated_gpu.calls.clear()
            executor.run()
            calls = [call.split(".")[1] for call in simulated_gpu.calls]
            counts.append(sum(call.endswith("_") or "foreach" in call for call in calls))
    assert 0 < counts[0] == counts[1] <= 10


@pytest.mark.parametrize("rule", ["Adam", "Momentum", "global norm"])
def test_dygraph_training_matches_the_cpu_and_never_waits(rule, simulated_gpus):
    ids, label, losses = RNG.integers(0, 9, (4, 8)), RNG.integers(0, 3, (4, 1)), []
    start = {"table": floats(9, 4), "filters": floats(2, 1, 3, 3), "weight": floats(24, 3) / 5}

    def given(name):
        return fluid.ParamAttr(initializer=fluid.initializer.NumpyArrayInitializer(start[name]))

    for place in fluid.CPUPlace(), fluid.CUDAPlace(0):
        with dygraph.guard(place):
            table = dygraph.Embedding([9, 4], param_attr=given("table"))
            conv = dygraph.Conv2D(1, 2, 3, param_attr=given("filters"), bias_attr=False)
            norm, linear = dygraph.BatchNorm(2, "relu"), dygraph.Linear(24, 3, given("weight"))
            model = dygraph.Sequential(table, conv, norm, linear)
            clip = fluid.clip.GradientClipByGlobalNorm(0.1) if rule == "global norm" else None
            options = {"parameter_list": model.parameters(), "grad_clip": clip}
            rate = dygraph.NoamDecay(100, 4)
            update = optimizer.Adam(rate, **options) if rule == "Adam" else None
            update = update or optimizer.Momentum(rate, 0.9, **options)
            for _ in range(3):
                simulated_gpus.clear()
                images = layers.unsqueeze(table(dygraph.to_variable(ids)), [1])
                logits = linear(layers.flatten(norm(conv(images))))
                cost = layers.softmax_with_cross_entropy(logits, dygraph.to_variable(label))
                loss = layers.mean(cost)
                loss.backward()
                update.minimize(loss)
                model.clear_gradients()
            assert simulated_gpus == []
            losses.append(loss.numpy())
    np.testing.assert_allclose(*losses, rtol=1e-4)


@pytest.mark.parametrize("iterable", [True, False])
def test_a_loader_uploads_ahead(iterable, simulated_gpus):
    x, place = fluid.data("x", [None, 1], "int64"), fluid.CUDAPlace(0)
    loader = fluid.io.DataLoader.from_generator([x], 4, iterable=iterable)
    loader.set_batch_generator(lambda: ([np.int64([[n]])] for n in range(6)), place)
    y, executor = layers.one_hot(x, 6), fluid.Executor(place)
    for length in 2, 6, 6:  # The first pass is cut short.
        feeds = iter(loader) if iterable else loader.start() or iter([None] * 6)
        for n, feed in zip(range(length), feeds):
            assert not iterable or feed[0]["x"]._place().is_gpu_place()
            assert executor.run(feed=feed, fetch_list=[y])[0].argmax() == n
        assert loader._source._uploads is not None
    with pytest.raises(StopIteration if iterable else fluid.core.EOFException):
        next(feeds) if iterable else executor.run(fetch_list=[y])


def test_dropout_keeps_its_share_and_scales_it(any_gpu):
    x = fluid.data("x", [None])
    y = layers.dropout(x, 0.25, dropout_implementation="upscale_in_train")
    executor, feed = fluid.Executor(fluid.CUDAPlace(0)), {"x": np.full(10_000, 3, "float32")}
    runs = np.array([executor.run(feed=feed, fetch_list=[y])[0] for _ in range(6)])
    np.testing.assert_allclose(np.unique(runs), [0, 4], rtol=1e-6)
    np.testing.assert_allclose((runs == 0).mean(1), 0.25, atol=0.03)
    assert len(np.unique(runs, axis=0)) == 6


def tagger(words):
    x = layers.embedding(words, [9, 16], is_sparse=True)
    for _ in range(2):
        ways = [layers.dynamic_gru(layers.fc(x, 48), 16, is_reverse=r) for r in (False, True)]
        x = layers.concat(ways, axis=1)
    tags = fluid.data("label", [None, 1], "int64", lod_level=1)
    cost = layers.linear_chain_crf(layers.fc(x, 3), tags, fluid.ParamAttr("crfw"))
    return layers.mean(cost), optimizer.Adam(0.01)


def stacked_lstm(words):
    x = layers.embedding(words, [9, 16], is_sparse=True)
    for _ in range(3):
        x, _cell = layers.dynamic_lstm(layers.fc(x, 64), 64)
    return class_loss(layers.sequence_pool(x, "max")), optimizer.Adagrad(0.01)


@pytest.mark.parametrize("model", [tagger, stacked_lstm])
def test_the_calls_of_a_recurrent_step_are_few_at_any_length(model, simulated_triton):
    loss, rule = model(fluid.data("words", [None, 1], "int64", lod_level=1))
    rule.minimize(loss)
    executor = fluid.Executor(fluid.CUDAPlace(0))
    executor.run(fluid.default_startup_program())

    def calls_at(*lengths):
        ids = RNG.integers(0, 3, (sum(lengths), 1))
        words = fluid.create_lod_tensor(ids, [lengths], fluid.CPUPlace())
        feed = {"words": words, "label": words if model is tagger else ids[:2]}
        waits, calls = waits_and_calls(lambda: executor.run(feed=feed, fetch_list=[loss]))
        return waits, len(calls)

    calls_at(1, 2)  # The kernels check themselves.
    short, long = calls_at(3, 2), calls_at(4, 12)
    assert short == long and short[0] == [] and short[1] < 300
    # A LoD that repeats is captured, kernels and all. A graph that differed would warn.
    for _ in range(3):
        calls_at(1, 2)
    assert "graph" in simulated_gpu.calls
