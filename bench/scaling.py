"""Measure the fixed costs, and how time and memory grow with the size of the work.

Each size runs in a process of its own. `scaling.py rows` gives one line of the table, and
`scaling.py one_operator 0`, which runs on Fluid 1.8.5 too, the time at one size.
"""

import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import paddle.fluid as fluid
from paddle.fluid import layers

PLACE = fluid.CPUPlace()
WIDTH = 64
LONG_STEP = 0.05  # seconds


def resident_mb(field="VmRSS"):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def words(lengths, vocabulary=1000):
    ids = np.random.randint(vocabulary, size=(sum(lengths), 1), dtype="int64")
    return {"words": fluid.create_lod_tensor(ids, [list(lengths)], PLACE)}


def embedded(vocabulary=1000):
    ids = fluid.data("words", [None, 1], "int64", lod_level=1)
    return layers.embedding(ids, [vocabulary, WIDTH], is_sparse=True)


def trainer(output, optimizer=fluid.optimizer.SGD):
    loss = layers.mean(output)
    optimizer(0.01).minimize(loss)
    executor = fluid.Executor(PLACE)
    executor.run(fluid.default_startup_program())
    return lambda feed: executor.run(feed=feed, fetch_list=[loss], use_program_cache=True)


def fetcher(output):
    executor = fluid.Executor(PLACE)
    return lambda feed: executor.run(feed=feed, fetch_list=[output], use_program_cache=True)


def recurrent_trainer():
    states = layers.dynamic_gru(layers.fc(embedded(), 3 * WIDTH), WIDTH)
    return trainer(layers.sequence_pool(states, "max"))


# Each takes a size, and gives a step with the feed to time it on.


def rows(size):
    return recurrent_trainer(), words([20] * (size // 20))


def sequence_length(size):
    return recurrent_trainer(), words([size] + [2] * 15)


def loop_steps(size):
    rnn, x = layers.DynamicRNN(), embedded()
    with rnn.block():
        word, state = rnn.step_input(x), rnn.memory(shape=[WIDTH])
        new_state = layers.fc([word, state], WIDTH, act="tanh")
        rnn.update_memory(state, new_state)
        rnn.output(new_state)
    return trainer(rnn()), words([size] * 8)


def operators(size):
    """Building and compiling are timed too."""

    def step(feed):
        with fluid.program_guard(fluid.Program(), fluid.Program()):
            x = embedded()
            for _ in range(size // 4):
                x = x + layers.fc(x, WIDTH, act="tanh")
            trainer(x)(feed)

    return step, words([8])


def unrolled_steps(size):
    """Building and compiling are timed too."""

    def step(feed):
        with fluid.program_guard(fluid.Program(), fluid.Program()):
            x = state = embedded()
            for _ in range(size):
                state = layers.fc(
                    [x, state], WIDTH, param_attr=["u", "w"], bias_attr="b", act="tanh"
                )
            trainer(state)(feed)

    return step, words([8])


def fetch_lists(size):
    """Each is run in turn, on a network with 32 MB of weights."""
    x = fluid.data("x", [None, 1024])
    for _ in range(8):
        x = layers.fc(x, 1024, act="tanh")
    results, executor = [x * number for number in range(size)], fluid.Executor(PLACE)
    executor.run(fluid.default_startup_program())

    def step(feed):
        for result in results:
            executor.run(feed=feed, fetch_list=[result], use_program_cache=True)

    return step, {"x": np.ones((1, 1024), "float32")}


def array_writes(size):
    """An array is made at its full length, and then filled from the front."""
    x, count = fluid.data("x", [1024]), layers.fill_constant([1], "int64", size)

    def write(index, items):
        return index + 1, layers.array_write(x * 2, index, items)

    first = [layers.zeros([1], "int64"), layers.array_write(x, count)]
    _, items = layers.while_loop(lambda index, _: index < count, write, first)
    return fetcher(layers.array_length(items)), {"x": np.ones(1024, "float32")}


def static_rnn_lookups(size):
    ids, rnn = fluid.data("ids", [size, 32, 1], "int64"), layers.StaticRNN()
    with rnn.step():
        rnn.output(layers.embedding(rnn.step_input(ids), [100_000, WIDTH], is_sparse=True))
    return trainer(rnn()), {"ids": np.random.randint(100_000, size=(size, 32, 1), dtype="int64")}


def edit_distance_pairs(size):
    """One pair is long. There are `size` short ones, and the long one has as much work."""
    hypotheses, references = (fluid.data(name, [None, 1], "int64", lod_level=1) for name in "hr")
    lengths = [int(4 * size**0.5)] + [4] * size
    distances, _ = layers.edit_distance(hypotheses, references)
    return fetcher(distances), {name: words(lengths, 10)["words"] for name in "hr"}


def vocabulary_with_sgd(size):
    return trainer(embedded(size)), words([2000], size)


def vocabulary_with_adagrad(size):
    return trainer(embedded(size), fluid.optimizer.Adagrad), words([2000], size)


def one_operator(_):
    return fetcher(layers.relu(fluid.data("x", [1]))), {"x": np.ones(1, "float32")}


GROWTH = {
    rows: 5_000,
    sequence_length: 2_000,
    loop_steps: 200,
    operators: 400,
    unrolled_steps: 100,
    fetch_lists: 10,
    array_writes: 2_000,
    static_rnn_lookups: 200,
    edit_distance_pairs: 20_000,
    vocabulary_with_sgd: 100_000,
    vocabulary_with_adagrad: 100_000,
}


def timed(step, feed):
    start = time.perf_counter()
    step(feed)
    return time.perf_counter() - start


def best_ms(step, feed):
    """The best time of a step in two seconds."""
    times, end = [], time.perf_counter() + 2
    while time.perf_counter() < end or len(times) < 4:
        times.append(timed(step, feed))
    return 1000 * min(times)


def take_turns(step, feed):
    """Time as many steps as each line of input asks for, and say how far they raise memory."""
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, last = resident_mb(), 0.0
    for line in sys.stdin:
        if last < LONG_STEP:  # The other process has had the processor's caches.
            last = timed(step, feed)
        times = []
        for _ in range(int(line)):
            if last >= LONG_STEP:
                gc.collect()  # A step is not charged for the programs that the last one dropped.
            last = timed(step, feed)
            times.append(last)
        print(sum(times), resident_mb("VmHWM") - before, flush=True)


def growth(build):
    """The ratios of time and of memory for ten times the size.

    A machine's speed drifts, and the best of many short runs is luckier than that of a few long
    ones. So two processes take turns, with ten small steps for each large one.
    """

    def start(size):
        command = [sys.executable, __file__, build.__name__, str(size), "turns"]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def turn(process, steps):
        print(steps, file=process.stdin, flush=True)
        return map(float, process.stdout.readline().split())

    ratios, spent = [], 0.0
    with start(GROWTH[build]) as small, start(10 * GROWTH[build]) as large:
        turn(small, 0), turn(large, 0)
        while spent < 4 or len(ratios) < 3:
            (ten, small_mb), (one, large_mb) = turn(small, 10), turn(large, 1)
            ratios.append(10 * one / ten)
            spent += ten + one
    return statistics.median(ratios), large_mb / small_mb


def eager_call_ratio():
    """A relu of four numbers through `bind` and the eager interpreter, over torch's own call."""
    import torch

    from refluid.core.interpreter import bind, interpreting
    from refluid.eager import EagerInterpreter, EagerTensor
    from refluid.ops import lookup

    relu, x = lookup("relu"), EagerTensor.wrap(torch.randn(4))
    with interpreting(EagerInterpreter()):
        calls = (lambda: bind(relu, x), lambda rows=x.rows: torch.relu(rows))
        ours, theirs = (min(timeit.repeat(call, number=20_000, repeat=15)) for call in calls)
    return ours / theirs


def import_seconds(module):
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    # Both are timed with their bytecode cached, as pip leaves it.
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        command = [sys.executable, "-c", code]
        return min(float(subprocess.check_output(command, env=settings)) for _ in range(8))


def main():
    print("| ten times the | from | time | memory |\n| --- | ---: | ---: | ---: |")
    for build, size in GROWTH.items():
        ratios = " | ".join(f"{ratio:.1f}x" for ratio in growth(build))
        print(f"| {build.__name__.replace('_', ' ')} | {size:,} | {ratios} |", flush=True)
    fixed = json.loads(subprocess.check_output([sys.executable, __file__, "one_operator", "0"]))
    print(f"\none operator: {1000 * fixed['ms']:.1f} µs a run")
    print(f"an eager relu: {eager_call_ratio():.2f} times torch's")
    print(f"import: {import_seconds('paddle.fluid') / import_seconds('torch'):.2f} times torch's")

    step, marks = recurrent_trainer(), []
    for count in (200, 2000):
        for _ in range(count):
            step(words(np.random.randint(1, 100, np.random.randint(1, 33)).tolist()))
        marks.append(resident_mb())
    step(words([100] * 5000))
    step(words([10]))
    print(f"2,000 steps of changing lengths add {marks[1] - marks[0]:.0f} MB")
    print(f"a batch of 500,000 rows leaves {resident_mb() - marks[1]:.0f} MB behind")


if __name__ == "__main__":
    if not sys.argv[1:]:
        main()
    elif not sys.argv[2:]:
        print("time {:.1f}x, memory {:.1f}x".format(*growth(globals()[sys.argv[1]])))
    else:
        work = globals()[sys.argv[1]](int(sys.argv[2]))
        if sys.argv[3:]:
            take_turns(*work)
        else:
            print(json.dumps({"ms": best_ms(*work)}))
