"""Time a training step on several CPU places, and on one place that is given the whole batch.

Usage: places.py [MODEL ...]. It runs on whichever runtime `import paddle` finds, 1.8.5 included.
"""

import statistics
import sys
import time

import numpy as np

import paddle.fluid as fluid
from paddle.fluid import layers

PLACE = fluid.CPUPlace()
COUNTS, BATCH, SECONDS, STEPS_IN_A_ROW = (1, 2, 4, 8), 64, 2.5, 4


def mlp():
    x = fluid.data("x", [None, 784])
    return layers.fc(layers.fc(x, 200, act="relu"), 200, act="relu")


def sequence_model():
    words = fluid.data("words", [None, 1], "int64", lod_level=1)
    x = layers.embedding(words, [5000, 128], is_sparse=True)
    for _ in range(2):
        x, _cell = layers.dynamic_lstm(layers.fc(x, 512), 512)
    return layers.sequence_pool(x, "max")


def dynamic_rnn():
    words, rnn = fluid.data("words", [None, 1], "int64", lod_level=1), layers.DynamicRNN()
    vectors = layers.embedding(words, [5000, 128])
    with rnn.block():
        word, state = rnn.step_input(vectors), rnn.memory(shape=[128])
        new_state = layers.fc([word, state], 128, act="tanh")
        rnn.update_memory(state, new_state)
        rnn.output(new_state)
    return layers.sequence_last_step(rnn())


def conv_net():
    x = fluid.data("x", [None, 3, 32, 32])
    for width in 16, 32, 64:
        x = layers.batch_norm(layers.conv2d(x, width, 3, padding=1, bias_attr=False), act="relu")
        x = layers.pool2d(x, 2, "max", 2)
    return x


MODELS = {each.__name__: each for each in (mlp, sequence_model, dynamic_rnn, conv_net)}


def batch(program):
    rng, declared = np.random.RandomState(0), program.global_block().vars
    feed = {"label": rng.randint(0, 10, (BATCH, 1))}
    if "x" in declared:
        return {**feed, "x": rng.randn(BATCH, *declared["x"].shape[1:]).astype("float32")}
    lengths = rng.randint(5, 40, BATCH).tolist()
    words = rng.randint(0, 5000, (sum(lengths), 1))
    return {**feed, "words": fluid.create_lod_tensor(words, [lengths], PLACE)}


def trainer(model, count):
    main, startup, scope = fluid.Program(), fluid.Program(), fluid.Scope()
    with fluid.program_guard(main, startup):
        logits, label = layers.fc(model(), 10), fluid.data("label", [None, 1], "int64")
        loss = layers.mean(layers.softmax_with_cross_entropy(logits, label))
        fluid.optimizer.Adam(1e-4).minimize(loss)
    executor, feed = fluid.Executor(PLACE), batch(main)
    executor.run(startup, scope=scope)
    program = fluid.CompiledProgram(main).with_data_parallel(loss.name, places=[PLACE] * count)
    return lambda: executor.run(program, feed, [loss], scope=scope)


def milliseconds(model):
    """The median for each number of places. They take turns, since a machine's speed drifts."""
    steps = [trainer(model, count) for count in COUNTS]
    for step in steps * 2:
        step()
    times, end = [[] for _ in steps], time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        for step, own in zip(steps, times):
            for _ in range(STEPS_IN_A_ROW):
                start = time.perf_counter()
                step()
                own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        one, *others = milliseconds(MODELS[name])
        several = (f"{n} places {ms:.2f} ({ms / one:.2f}x)" for n, ms in zip(COUNTS[1:], others))
        print(f"{name}: one place {one:.2f} ms,", ", ".join(several), flush=True)
