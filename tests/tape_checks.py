"""Checks a program's static backward pass against the tape of the references."""

import numpy as np

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.compiler import PASS_NAMES
from refluid.core.dispatch import reference_mode
from refluid.runtime import settings
from running import start, store

# In one launch, by kernels one at a time, and on the tape.
WAYS = (), ["make_command_buffers"], ["expand_vjps"]


def source(name, *shape, lod_level=1):
    x = fluid.data(name, [None, *shape], lod_level=lod_level)
    x.stop_gradient = False
    return x


def gradients(out, *inputs):
    trained = [p for p in fluid.default_main_program().all_parameters() if p.trainable]
    loss = layers.reduce_sum(layers.tanh(layers.reduce_sum(out * out, 1) * 0.01))
    return [loss, *fluid.gradients(loss, [*inputs, *trained])]


def randomize(rng):
    start()
    for each in fluid.default_main_program().all_parameters():
        store(each.name, rng.normal(0, max(each.shape) ** -0.5, each.shape))


def assert_as_the_tape(fetches, feed, passes=()):
    """The named passes are each switched off too."""

    def results():
        return fluid.Executor(fluid.CPUPlace()).run(None, feed, fetches, return_numpy=False)

    with reference_mode(), settings.changed(disabled_passes=PASS_NAMES):
        expected = results()
    for disabled in *WAYS, *([name] for name in passes):
        with settings.changed(disabled_passes=frozenset(disabled)):
            for ours, plain in zip(results(), expected, strict=True):
                values = np.array(plain)
                assert ours.lod() == plain.lod()
                margin = 3e-5 * np.abs(np.nan_to_num(values)).max(initial=0)
                np.testing.assert_allclose(ours, values, 2e-4, margin, strict=True)
