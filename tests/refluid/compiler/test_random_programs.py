"""Random programs give the same results with every pass as with none and the references."""

import os
import random
from unittest import mock

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from random_networks import Network
from refluid.compiler import PASS_NAMES
from refluid.core.dispatch import reference_mode
from refluid.runtime import settings
from refluid.runtime.distributed import data_parallel
from running import PLACE, run, sequences, start, store, stored
from type_checks import check_types

pytestmark = pytest.mark.usefixtures("device")

SEEDS = int(os.environ.get("RANDOM_PROGRAMS", 150))
NETWORKS = SEEDS // 4
WIDTH = 12
DATA = {
    "ordinary": lambda values: values,
    "constant": lambda values: np.full_like(values, 0.75),
    "zero": np.zeros_like,
    "huge": lambda values: values * 1e4,
    "empty": lambda values: values[:0],
}
OPTIMIZERS = [
    lambda **options: fluid.optimizer.SGD(0.1, **options),
    lambda **options: fluid.optimizer.Momentum(0.1, 0.9, **options),
    lambda **options: fluid.optimizer.Adam(0.01, epsilon=1e-2, **options),
    lambda **options: fluid.optimizer.Adagrad(0.05, initial_accumulator_value=0.1, **options),
    lambda **options: fluid.optimizer.RMSProp(0.01, epsilon=1e-2, **options),
]


def both_ways(recur):
    return layers.concat([recur(reverse) for reverse in (False, True)], axis=1)


def vector(name=None):
    return layers.create_parameter([WIDTH], "float32", name)


# What a loop may do to a step's rows. Not all of it treats each row apart.
IN_A_STEP = [
    lambda x: x,
    layers.tanh,
    lambda x: layers.fc(x, WIDTH, act="relu"),
    lambda x: layers.softmax(x),
    lambda x: layers.softmax(x, axis=-2),
    lambda x: layers.elementwise_add(x, vector(), axis=1),
    lambda x: x + layers.reduce_sum(x, 0),
    lambda x: layers.scale(x, 0.5, 0.1),
]


def looped(x, y, draw):
    # The second input's sequences may go on after the first's have ended.
    longer = layers.sequence_concat([y, x]) if draw.random() < 0.4 else y
    rnn = layers.DynamicRNN()
    with rnn.block():
        first, second = (draw.choice(IN_A_STEP)(rnn.step_input(each)) for each in (x, longer))
        state = rnn.memory(shape=[WIDTH])
        new_state = layers.fc([first, state], WIDTH, act="tanh")
        rnn.update_memory(state, new_state)
        inputs = draw.choice([[new_state], [new_state, second], [second]])
        out = layers.fc(inputs, WIDTH, act=draw.choice([None, "softmax", "sigmoid"]))
        rnn.output(draw.choice(IN_A_STEP)(out))
    return rnn()


def repeated(x, y, draw):
    """A loop that overwrites a variable and the first item of an array."""
    zero, count = layers.zeros([1], "int64"), layers.fill_constant([1], "int64", draw.randint(0, 3))
    step, value, items = layers.assign(zero), layers.assign(x), layers.array_write(y, zero)
    going = layers.less_than(step, count)
    with layers.While(going).block():
        layers.assign(layers.fc(value + layers.array_read(items, zero), WIDTH, act="tanh"), value)
        layers.array_write(value * 0.5, zero, items)
        layers.less_than(layers.increment(step), count, cond=going)
    return value


def branched(x, y, draw):
    limit = layers.fill_constant([1], "float32", draw.choice([-1e30, 1e30]))
    taken = layers.reduce_sum(layers.tanh(x)) < limit
    return y + layers.cond(taken, lambda: layers.fc(x, WIDTH), lambda: x * layers.tanh(y))


def stopped(x, y, draw):
    constant = layers.tanh(x)
    constant.stop_gradient = True
    return y * constant


def pooled(x, y, draw):
    convolved = layers.sequence_conv(x, WIDTH, draw.randint(1, 4), act=draw.choice([None, "tanh"]))
    summary = layers.sequence_pool(convolved, draw.choice(["max", "sum", "last"]))
    return y + layers.sequence_expand_as(summary, y)


def attended(x, y, draw):
    queries = layers.sequence_expand(layers.sequence_pool(y, "sum"), x)
    scores = layers.sequence_softmax(layers.fc(layers.tanh(x + queries), 1))
    context = layers.sequence_pool(layers.elementwise_mul(x, scores, axis=0), "sum")
    return y + layers.sequence_expand_as(context, y)


def overwritten(x, y, draw):
    """A weight is read, written in mid-step, and read again."""
    attr = fluid.ParamAttr(trainable=draw.random() < 0.7)
    weight = layers.create_parameter([WIDTH, WIDTH], "float32", attr=attr)
    before, old = layers.mul(x, weight), layers.assign(weight)
    if draw.random() < 0.5:
        clipped = layers.clip(weight, -0.2, 0.2)
        clipped.stop_gradient = draw.random() < 0.5
        layers.assign(clipped, weight)
    else:
        layers.py_func(lambda: store(weight.name, stored(weight.name) * 0.9), [], None)
    return before + layers.mul(y, weight) + layers.mul(x, old)


# Each takes two earlier results, and gives sequences of the same lengths and width.
ON_SEQUENCES = [
    lambda x, y, draw: layers.fc(x, WIDTH, act=draw.choice([None, "relu", "tanh", "sigmoid"])),
    lambda x, y, draw: layers.fc([x, y], WIDTH, bias_attr=draw.choice([None, False])),
    lambda x, y, draw: layers.fc(x, WIDTH, param_attr="shared", act="tanh"),
    lambda x, y, draw: layers.fc(x, WIDTH, param_attr=fluid.ParamAttr(trainable=False)),
    lambda x, y, draw: x + y,
    lambda x, y, draw: layers.assign(x) * 1.0,
    lambda x, y, draw: layers.softmax(x),
    lambda x, y, draw: both_ways(
        lambda back: layers.dynamic_gru(layers.fc(x, 18), 6, is_reverse=back)
    ),
    lambda x, y, draw: both_ways(
        lambda back: layers.dynamic_lstm(layers.fc(y if back else x, 24), 24, is_reverse=back)[0]
    ),
    looped,
    looped,
    repeated,
    branched,
    stopped,
    pooled,
    attended,
    overwritten,
]


def convolved(x, draw):
    size, groups = draw.choice([1, 3]), draw.choice([1, 1, WIDTH])
    bias = draw.choice([None, False])
    return layers.conv2d(x, WIDTH, size, padding=size // 2, groups=groups, bias_attr=bias)


def rectified(x, draw):
    return draw.choice([layers.relu, layers.relu6, layers.leaky_relu, layers.tanh])(x)


ON_IMAGES = [
    lambda x, y, draw: rectified(convolved(x, draw), draw),
    lambda x, y, draw: rectified(convolved(x, draw) + y, draw),
    lambda x, y, draw: layers.pool2d(y, global_pooling=True) + convolved(x, draw),
    lambda x, y, draw: layers.batch_norm(convolved(x, draw), is_test=True, act="relu"),
    lambda x, y, draw: rectified(y + layers.batch_norm(convolved(x, draw), epsilon=0.1), draw),
    lambda x, y, draw: layers.affine_channel(convolved(x, draw), vector(), vector()),
    lambda x, y, draw: layers.elementwise_add(
        convolved(x, draw), vector(), axis=draw.choice([1, 3])
    ),
    lambda x, y, draw: layers.instance_norm(convolved(x, draw), epsilon=0.1),
    lambda x, y, draw: layers.fc(x, WIDTH, num_flatten_dims=3, act="tanh"),
]


def sequence_model(draw, data):
    """The first result, a loss for any result, and the feed."""
    ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
    rows = fluid.data("rows", [None, WIDTH], lod_level=1)
    first = rows + layers.embedding(ids, [WIDTH, WIDTH], is_sparse=draw.random() < 0.5)
    lengths = [draw.choice([0, 1, 1, 2, 7]) for _ in range(4)] + [3]
    values = data(sample(sum(lengths), WIDTH))
    lengths = lengths if len(values) else [0, 0]
    words = np.int64(sample(len(values), 1, low=0, high=WIDTH))

    def loss(x):
        return layers.reduce_sum(layers.cross_entropy(layers.fc(x, WIDTH, act="softmax"), ids)) / 9

    return first, loss, {"ids": sequences(words, lengths), "rows": sequences(values, lengths)}


def image_model(draw, data):
    image = fluid.data("image", [None, WIDTH, WIDTH, WIDTH])

    def loss(x):
        return layers.reduce_sum(layers.tanh(layers.fc(x, 1) / 30))

    return convolved(image, draw), loss, {"image": data(sample(12, WIDTH, WIDTH, WIDTH))}


def random_program(seed):
    """The fetches of the default program, its clone for testing, and a feed."""
    draw, data = random.Random(seed), list(DATA.values())[seed % len(DATA)]
    model, links = (image_model, ON_IMAGES) if seed % 4 == 3 else (sequence_model, ON_SEQUENCES)
    first, loss_of, feed = model(draw, data)
    results = [first]
    for _ in range(draw.randint(2, 6)):
        results.append(draw.choice(links)(results[-1], draw.choice(results), draw))
    losses = [loss_of(results[-1])]
    test = fluid.default_main_program().clone(for_test=True)
    fetches = [losses[0].name, draw.choice(results).name]
    for turn in range(draw.choice([1, 1, 2, 3])):
        if turn:
            newer = draw.choice(links)(draw.choice(results), results[-1], draw)
            losses.append(loss_of(draw.choice([newer, results[-1]])))
        names = [each.name for each in fluid.default_main_program().all_parameters()]
        frozen = set(draw.sample(names[:-2], min(len(names) - 2, draw.randint(0, 2))))
        decay = draw.choice([None, fluid.regularizer.L2Decay(0.1)])
        draw.choice(OPTIMIZERS)(regularization=decay).minimize(losses[-1], no_grad_set=frozen)
    return fetches, test, feed


@pytest.mark.parametrize("seed", range(SEEDS))
def test_passes_and_kernels_change_no_result(seed):
    fetches, test, feed = random_program(seed)
    parameters = fluid.default_main_program().all_parameters()

    def trained(nudge=0.0):
        start()
        for number, parameter in enumerate(parameters):
            values = sample(*parameter.shape, seed=number) / 3
            values = abs(values) if parameter.name.endswith("w_2") else values  # a variance
            store(parameter.name, values * (1 + nudge * sample(*parameter.shape, seed=99)))
        fetched = [run(fetches, program, **feed) for program in (test, None, None, test)]
        return [
            *(value for each in fetched for value in each),
            *(stored(p.name) for p in parameters),
        ]

    tuned = trained()
    with reference_mode(), settings.changed(disabled_passes=PASS_NAMES):
        nudged = trained(1e-6)
        with settings.changed(hooks=(check_types,)):
            plain = trained()
    for got, expected, near in zip(tuned, plain, nudged, strict=True):
        # Huge data magnifies rounding, by as much as it magnifies a nudge of the weights.
        noise = abs(np.nan_to_num(near, posinf=0) - np.nan_to_num(expected, posinf=0)).max(
            initial=0
        )
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4 + 10 * noise)


def random_network(seed):
    """A network with what to fetch in training, its clone for testing, and what to fetch there."""
    draw = random.Random(seed)
    network, main = Network(draw), fluid.default_main_program()
    last = network.results[-1]
    loss = network.loss(last) + layers.mean(network.weight(3) * network.weight(3))
    if draw.random() < 0.3:
        loss += network.loss(draw.choice(network.results))
    test = main.clone(for_test=True)
    clips = fluid.clip.GradientClipByGlobalNorm(0.5), fluid.clip.GradientClipByValue(0.05)
    decays = fluid.regularizer.L2Decay(0.1), fluid.regularizer.L1Decay(0.01)
    clip, decay = (draw.choice([None, None, *each]) for each in (clips, decays))
    draw.choice(OPTIMIZERS)(regularization=decay, grad_clip=clip).minimize(loss)
    variables = main.global_block().vars
    forward = [name for name in test.global_block().vars if name + "@GRAD" in variables]
    extras = [each.name for each in network.results] + [name + "@GRAD" for name in forward]
    fetches = [loss.name] * draw.randint(0, 1) + draw.sample(extras, draw.choice([0, 0, 1, 2]))
    tested = [last.name, *(each.name for each in draw.sample(network.results, draw.randint(0, 1)))]
    return network, fetches, test, tested


def initialize(nudge):
    start()
    for number, parameter in enumerate(fluid.default_main_program().all_parameters()):
        shape = parameter.shape
        inputs = np.prod(shape[1:]) if len(shape) == 4 else shape[0] if len(shape) == 2 else 4
        values = sample(*shape, seed=number) / np.sqrt(inputs)
        values = abs(values) if parameter.name.endswith("w_2") else values  # a variance
        store(parameter.name, values * (1 + nudge * sample(*shape, seed=99)))


def fetched_with_lods(program, feed, fetches):
    results = fluid.Executor(PLACE).run(program, feed, fetches, return_numpy=False)
    return [(name, np.array(each), each.lod()) for name, each in zip(fetches, results)]


def assert_same_runs(tuned, plain, nudged):
    for (name, got, lod), (_, expected, expected_lod), (_, near, _) in zip(tuned, plain, nudged):
        noise = np.nan_to_num(abs(near - expected), posinf=0).max(initial=0)
        largest = np.nan_to_num(abs(expected), posinf=0).max(initial=0)
        tolerance = 1e-5 + 1e-4 * largest + 10 * noise
        np.testing.assert_allclose(got, expected, 1e-3, tolerance, err_msg=name, strict=True)
        assert lod == expected_lod, name


@pytest.fixture
def threads(seed):
    before = torch.get_num_threads()
    torch.set_num_threads(1 + seed % 3)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_networks_of_any_shape_learn_the_same(seed, threads):
    network, fetches, test, tested = random_network(seed)
    names = [each.name for each in fluid.default_main_program().all_parameters()]
    spoiled = network.feed(3, 0)
    if isinstance(first := spoiled["fed_0"], np.ndarray):
        first.flat[seed % first.size] = np.nan

    def trained(nudge=0.0):
        initialize(nudge)
        results = fetched_with_lods(test, spoiled, tested)
        for step, batch in enumerate([5, 1, 5, 18]):
            feed = network.feed(batch, step)
            results += fetched_with_lods(test, feed, tested)
            results += fetched_with_lods(None, feed, fetches)
        return results + [(name, stored(name), []) for name in names]

    tuned = trained()
    with reference_mode(), settings.changed(disabled_passes=PASS_NAMES):
        assert_same_runs(tuned, trained(), trained(1e-6))


@pytest.mark.parametrize("seed", range(NETWORKS // 2))
def test_joined_places_learn_as_places_in_turn(seed, threads):
    network, fetches, test, tested = random_network(seed)
    main, places = fluid.default_main_program(), [PLACE] * (2 + seed % 2)
    (loss,) = next(op for op in main.global_block().ops if op.type == "backward").input("Targets")

    def trained(nudge=0.0):
        initialize(nudge)
        training = fluid.CompiledProgram(main.clone()).with_data_parallel(loss, places=places)
        testing = fluid.CompiledProgram(test.clone()).with_data_parallel(places=places)
        results = []
        for step, batch in enumerate([6, 3, 11]):
            feed = network.feed(batch, step)
            results += fetched_with_lods(testing, feed, tested)
            results += fetched_with_lods(training, feed, fetches)
        return results + [(each.name, stored(each.name), []) for each in main.all_parameters()]

    joined = trained()
    with mock.patch.object(data_parallel, "join_places", lambda *_: None):
        assert_same_runs(joined, trained(), trained(1e-6))
