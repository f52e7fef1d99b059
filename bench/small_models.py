"""Time a training step of models so small that the cost of each call shows.

Usage: small_models.py [MODEL ...]. It runs on whichever runtime `import paddle` finds, 1.8.5
included. Each step has other lengths, and the figure is the median.
"""

import statistics
import sys
import time

import numpy as np

import paddle.fluid as fluid
from paddle.fluid import layers

PLACE = fluid.CPUPlace()
BATCH, STEPS, WARM_UP, WORDS, WIDTH, LONGEST = 64, 300, 20, 2000, 32, 12


def vectors(name, lod_level=1):
    ids = fluid.data(name, [None, 1], "int64", lod_level=lod_level)
    return layers.embedding(ids, [WORDS, WIDTH], is_sparse=True)


def error_of(features):
    return layers.square_error_cost(layers.fc(features, 1), fluid.data("score", [None, 1]))


def pooled_error(x):
    return error_of(layers.sequence_pool(layers.fc(x, WIDTH, act="tanh"), "sum"))


def regression():
    return error_of(fluid.data("x", [None, 13]))


def word2vec():
    context = layers.concat([vectors(f"word{n}", 0) for n in range(4)], axis=1)
    scores = layers.fc(layers.fc(context, 256, act="sigmoid"), WORDS, act="softmax")
    return layers.cross_entropy(scores, fluid.data("next", [None, 1], "int64"))


def recommender():
    user = [layers.fc(vectors(name, 0), WIDTH) for name in ("user", "gender", "age", "job")]
    movie = [
        layers.fc(vectors("movie", 0), WIDTH),
        layers.sequence_pool(vectors("genres"), "sum"),
        fluid.nets.sequence_conv_pool(vectors("title"), WIDTH, 3, act="tanh", pool_type="sum"),
    ]
    sides = [layers.fc(layers.concat(side, axis=1), 200, act="tanh") for side in (user, movie)]
    return layers.square_error_cost(5 * layers.cos_sim(*sides), fluid.data("score", [None, 1]))


def text_cnn():
    words = vectors("words")
    return error_of([fluid.nets.sequence_conv_pool(words, WIDTH, n, act="tanh") for n in (3, 4)])


def lstm():
    states, _cells = layers.dynamic_lstm(layers.fc(vectors("words"), 4 * WIDTH), 4 * WIDTH)
    return error_of(layers.sequence_last_step(states))


def row_conv():
    return pooled_error(layers.row_conv(vectors("words"), 3))


def reverse():
    return pooled_error(layers.sequence_reverse(vectors("words")))


def expand():
    words = vectors("words")
    return pooled_error(words + layers.sequence_expand(vectors("user", 0), words))


def concat():
    return pooled_error(layers.sequence_concat([vectors("query"), vectors("title")]))


def pad():
    batch, lengths = layers.sequence_pad(vectors("words"), layers.zeros([1], "float32"))
    return pooled_error(layers.sequence_unpad(layers.tanh(batch), lengths))


BOOK = regression, word2vec, recommender, text_cnn, lstm
MODELS = {each.__name__: each for each in (*BOOK, row_conv, reverse, expand, concat, pad)}


def random_value(rng, var):
    if var.dtype == fluid.core.VarDesc.VarType.FP32:
        return rng.randn(BATCH, *var.shape[1:]).astype("float32")
    if not var.lod_level:
        return rng.randint(0, WORDS, (BATCH, 1))
    lengths = rng.randint(1, LONGEST, BATCH).tolist()
    return fluid.create_lod_tensor(rng.randint(0, WORDS, (sum(lengths), 1)), [lengths], PLACE)


def milliseconds(model):
    main, startup, scope = fluid.Program(), fluid.Program(), fluid.Scope()
    with fluid.program_guard(main, startup):
        loss = layers.mean(model())
        fluid.optimizer.SGD(1e-3).minimize(loss)
    executor, rng, times = fluid.Executor(PLACE), np.random.RandomState(0), []
    executor.run(startup, scope=scope)
    inputs = [var for var in main.list_vars() if var.is_data]
    for feed in [{var.name: random_value(rng, var) for var in inputs} for _ in range(STEPS)]:
        start = time.perf_counter()
        executor.run(main, feed, [loss], scope=scope, use_program_cache=True)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[WARM_UP:])


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        print(f"{name}: {milliseconds(MODELS[name]):.3f} ms", flush=True)
