"""Run a training script, on either runtime, and record its first losses and gradients.

The first run in a folder stores the weights that the script's initializers drew. Later ones start
from those. Dropout is seeded, and every place is the CPU.
"""

import argparse
import functools
import json
import os
import random
import runpy
import sys
import types
from pathlib import Path

import numpy as np

import paddle
import paddle.fluid as fluid
from paddle.fluid.dygraph.layer_object_helper import LayerObjectHelper
from paddle.fluid.dygraph.learning_rate_scheduler import LearningRateDecay

SEED = 7


def share_weights(folder, precision):
    """Returns the list that the parameters join as they are made."""
    create, parameters = LayerObjectHelper.create_parameter, []
    first = not folder.exists()
    folder.mkdir(exist_ok=True)

    def create_parameter(helper, attr, shape, dtype, *args, **kwargs):
        # A seed for each, or parameters of one shape would be equal.
        fluid.default_main_program().random_seed = SEED + len(parameters)
        parameter = create(helper, attr, shape, precision, *args, **kwargs)
        if parameter is not None:
            path = folder / f"{parameter.name}.npy"
            if first and not path.exists():
                np.save(path, parameter.numpy())
            parameter.set_value(np.load(path).astype(precision))
            parameters.append(parameter)
        return parameter

    LayerObjectHelper.create_parameter = create_parameter
    return parameters


def dense_gradient(parameter):
    gradient, dense = parameter.gradient(), np.zeros(parameter.shape)
    if isinstance(gradient, tuple):
        np.add.at(dense, gradient[1], gradient[0])
        dense[0] = 0  # The padding row, which 1.8.5 trains by mistake in a sparse table.
    elif gradient is not None:
        dense += gradient
    return dense.ravel()


def record_backward(prefix, parameters, steps):
    backward, losses = fluid.core.VarBase.backward, []

    def recorded(loss, *args, **kwargs):
        losses.append(float(loss.numpy().sum()))
        backward(loss, *args, **kwargs)
        if len(losses) == 1:
            by_name = sorted(parameters, key=lambda parameter: parameter.name)
            np.save(f"{prefix}.npy", np.concatenate([*map(dense_gradient, by_name)]))
        Path(f"{prefix}.json").write_text(json.dumps(losses))
        if len(losses) == steps:
            sys.stdout.flush()
            os._exit(0)  # The scripts' reader threads never end.

    fluid.core.VarBase.backward = recorded


def convert_data(side, precision):
    """Cut images to `side`, and give data and learning rates the precision of the weights."""
    dygraph = fluid.dygraph
    to_variable, forward = dygraph.to_variable, dygraph.Conv2D.forward

    def converted(value, *args, **kwargs):
        if isinstance(value, np.ndarray) and value.dtype == "float32":
            value = (value[..., :side, :side] if value.ndim == 4 else value).astype(precision)
        return to_variable(value, *args, **kwargs)

    def convolve(layer, images):  # Those of a DataLoader do not pass through to_variable.
        return forward(layer, images.astype(precision))

    dygraph.to_variable = dygraph.base.to_variable = converted
    if precision == "float64":
        dygraph.Conv2D.forward = convolve
        LearningRateDecay.create_lr_var = lambda _, rate: to_variable(np.array([float(rate)]))


def stand_in_for_downloads():
    def dataset(size, classes, count):
        def samples():
            noise = np.random.RandomState(SEED)
            for _ in range(count):
                yield noise.uniform(-1, 1, size).astype("float32"), noise.randint(classes)

        return lambda **_: samples

    paddle.dataset.mnist.train = paddle.dataset.mnist.test = dataset(28 * 28, 10, 320)
    paddle.dataset.flowers.train = paddle.dataset.flowers.test = dataset(3 * 224 * 224, 102, 320)

    import requests

    requests.get = lambda url: types.SimpleNamespace(content=Path(Path(url).name).read_bytes())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--precision", choices=["float32", "float64"], required=True)
    parser.add_argument("--crop", type=int, help="the side to which images are cut")
    parser.add_argument("prefix", type=Path, help="of the files to write")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    parameters = share_weights(options.prefix.parent / "weights", options.precision)
    record_backward(options.prefix, parameters, options.steps)
    stand_in_for_downloads()
    convert_data(options.crop, options.precision)
    fluid.CUDAPlace = lambda index: fluid.CPUPlace()
    fluid.layers.uniform_random = functools.partial(fluid.layers.uniform_random, seed=SEED)
    # cycle_gan imports this, which SciPy dropped in 1.2, and does not call it in training.
    sys.modules["scipy.misc"] = types.SimpleNamespace(imsave=None)
    random.seed(SEED)
    np.random.seed(SEED)
    sys.argv, sys.path[0] = options.command, os.getcwd()
    runpy.run_path(options.command[0], run_name="__main__")


if __name__ == "__main__":
    main()
