"""A layer's fused route gives what its operators give one by one."""

import numpy as np
import pytest

from paddle._src.fluid.framework import mode
from paddle.fluid import dygraph, layers
from refluid.core.interpreter import interpreting

CASES = {
    "vector": (lambda: dygraph.Linear(6, 4, act="tanh"), [6]),
    "matrix": (lambda: dygraph.Linear(200, 200, act="relu"), [64, 200]),
    "stacked rows": (lambda: dygraph.Linear(6, 4, bias_attr=False, act="sigmoid"), [2, 3, 6]),
    "convolution": (lambda: dygraph.Conv2D(4, 6, 3, 2, [1, 0], 2, 2, act="tanh"), [2, 4, 9, 9]),
    "block": (
        lambda: dygraph.Sequential(
            dygraph.Conv2D(32, 32, 3, padding=1, bias_attr=False), dygraph.BatchNorm(32, "tanh")
        ),
        [2, 32, 32, 32],
    ),
    "norm": (lambda: dygraph.BatchNorm(3, "relu", momentum=0.5), [2, 3, 4, 4]),
    "one pixel": (lambda: dygraph.BatchNorm(3, "relu"), [1, 3, 1, 1]),
}


@pytest.mark.parametrize("name", CASES)
def test_values_gradients_and_statistics(name, eager):
    make, shape = CASES[name]
    data, layer = np.random.default_rng(0).standard_normal(shape, "float32"), make()
    start = {key: value.numpy() for key, value in layer.state_dict().items()}

    def step():
        layer.set_dict(start)
        x = dygraph.to_variable(data)
        x.stop_gradient = False
        out = layer(x)
        layers.square(layers.reshape(out, [-1])[::2]).backward()
        grads = [each.gradient() for each in (x, *layer.parameters())]
        states = [each.numpy() for each in layer.parameters()]
        return [out.numpy(), *(grad for grad in grads if grad is not None), *states]

    def one_by_one(*arguments):
        return mode.tracer.interpret(*arguments)

    one_by_one.is_eager = True
    fused = step()
    with interpreting(one_by_one):
        plain = step()
    for got, wanted in zip(fused, plain, strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-5 * max(1, abs(wanted).max()))
