"""Gradients pass through integers as integers. The values are those of 1.8.5."""

import numpy as np

from cases import Case, tensor
from paddle.fluid import layers

X, Y = [2.5, -3.5, 0.0, 7.0], [2.0, 3.0, -4.0, 5.0]
WEIGHTS = np.float32([2.7, -1.6, 0.4, -300.5])


def through(behaviour, middle, out, grads, dtype="int64", no_grad=(), **inputs):
    """`middle` works on the inputs as `dtype`, and its result gets WEIGHTS as its gradient."""

    def layer(**floats):
        result = middle(*(layers.cast(each, dtype) for each in floats.values()))
        return layers.cast(result, floats["x"].dtype) * layers.cast(
            layers.assign(WEIGHTS), floats["x"].dtype
        )

    return Case(
        behaviour,
        layer=layer,
        inputs={"x": X, **inputs},
        outputs={"out": np.float32(out) * WEIGHTS},
        grads={name: tensor(values, "float32") for name, values in grads.items()},
        no_grad=no_grad,
    )


def stopped(x):
    x.stop_gradient = True
    return x


def chosen(x):
    return layers.cond(layers.reduce_sum(x) > 0, lambda: x * 2, lambda: x * 3)


def stepped(x):
    rnn, steps = layers.StaticRNN(), layers.reshape(x, [2, 1, 2])
    with rnn.step():
        rnn.step_output(rnn.step_input(steps) * 2)
    return layers.reshape(rnn(), [4])


def summed_steps(x):
    rnn, steps = layers.StaticRNN(), layers.reshape(x, [4, 1, 1])
    start = layers.fill_constant([1, 1], "int64", 0)
    with rnn.step():
        before = rnn.memory(start)
        total = before + rnn.step_input(steps)
        rnn.update_memory(before, total)
        rnn.step_output(total)
    return layers.reshape(rnn(), [4])


def two_readers(x):
    whole = layers.cast(x, "int64")
    return (layers.cast(whole, x.dtype) + layers.cast(whole, x.dtype)) * 10.75


WHOLE, CUT = np.array([2, -3, 0, 7]), np.array([2, -1, 0, -300])

CASES = [
    through("a cast cuts the gradient", lambda x: x, WHOLE, {"x": CUT}),
    through("a cast to bool makes it 1", lambda x: x, [1, 1, 0, 1], {"x": [1] * 4}, "bool"),
    through(
        "a cast to bytes wraps it",
        lambda x: x,
        [2, 3, 0, 7],
        {"x": CUT % 256},
        "uint8",
        x=np.abs(np.float32(X)),
    ),
    through("it passes a second cast", lambda x: layers.cast(x, "int32"), WHOLE, {"x": CUT}),
    through("scale cuts its factor", lambda x: layers.scale(x, 2.5), 2 * WHOLE, {"x": 2 * CUT}),
    through("a product", lambda x, y: x * y, WHOLE * Y, {"x": CUT * Y, "y": CUT * WHOLE}, y=Y),
    through(
        "a division uses its rounded quotient",
        layers.elementwise_div,
        [1, -1, 0, 1],
        {"x": [1, 0, 0, -60], "y": [-1, 0, 0, 60]},
        y=Y,
    ),
    through("it passes a branch", chosen, 2 * WHOLE, {"x": 2 * CUT}),
    through("it passes a loop", stepped, 2 * WHOLE, {"x": 2 * CUT}),
    through("it passes a memory", summed_steps, WHOLE.cumsum(), {"x": CUT[::-1].cumsum()[::-1]}),
    through("stop_gradient holds it", stopped, WHOLE, {}, no_grad=True),
    through("a comparison holds it", layers.less_than, [0, 1, 0, 0], {}, no_grad=True, y=Y),
    Case(
        "each reader's share is cut before the shares are added",
        layer=two_readers,
        inputs={"x": [2.5]},
        outputs={"out": [43.0]},
        grads={"x": [20.0]},
    ),
    Case(
        "an index gets none",
        layer=lambda x, at: layers.gather(x, layers.cast(at, "int64")),
        inputs={"x": X, "at": [3.5, 0.5]},
        outputs={"out": [7.0, 2.5]},
        no_grad=["at"],
    ),
]
