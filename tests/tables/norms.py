from functools import partial

import numpy as np

from cases import Case, ragged, sample
from paddle.fluid import layers

X = sample(3, 2, 4)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 5e-4)


CASES = [
    Case(
        "clip gives no gradient at a bound or past it",
        layer=partial(layers.clip, min=-1.0, max=1.0, name="bounded"),
        inputs={"x": ragged([-2.0, -1.0, 0.5, 1.0], [3, 1])},
        outputs={"out": ragged([-1.0, -1.0, 0.5, 1.0], [3, 1])},
        grads={"x": [0.0, 0.0, 1.0, 0.0]},
    ),
    Case(
        "prefers bounds in variables",
        op="clip",
        inputs={"X": X, "Min": [-0.25], "Max": [0.5]},
        attrs={"min": -9.0, "max": 9.0},
        outputs={"Out": X.clip(-0.25, 0.5)},
        no_grad=["Min", "Max"],
    ),
    Case(
        "clip_by_norm only ever scales down",
        layer=lambda x: [layers.clip_by_norm(x, limit) for limit in (1.0, 10.0)],
        inputs={"x": [3.0, -4.0]},
        outputs={"scaled": [0.6, -0.8], "kept": [3.0, -4.0]},
        no_grad=True,
    ),
    Case("sums squares", op="squared_l2_norm", inputs={"X": [3.0, -4.0]}, outputs={"Out": [25.0]}),
    Case("sums magnitudes", op="l1_norm", inputs={"X": [3.0, -4.0]}, outputs={"Out": [7.0]}),
    Case(
        "l2_normalize adds epsilon to the squared length",
        layer=partial(layers.l2_normalize, axis=1, epsilon=0.1),
        inputs={"x": X},
        outputs={"out": X / np.sqrt((X**2).sum(1, keepdims=True) + 0.1)},
    ),
    Case(
        "l2_normalize takes any axis for a vector",
        layer=partial(layers.l2_normalize, axis=1),
        inputs={"x": [3.0, -4.0]},
        outputs={"out": [0.6, -0.8]},
    ),
    Case(
        "layer_norm can do without parameters, and keeps the LoD",
        layer=partial(layers.layer_norm, scale=False, shift=False, epsilon=5e-4),
        inputs={"input": ragged(X, [1, 2])},
        outputs={"out": ragged(standardised(X, (1, 2)), [1, 2])},
    ),
    Case(
        "layer_norm scales, shifts and applies act",
        layer=partial(layers.layer_norm, begin_norm_axis=2, act="tanh"),
        inputs={"input": X[:1]},
        outputs={
            "out": [
                [
                    [0.461283, 0.00591, -0.380542, 0.696564],
                    [0.453414, -0.035113, 0.366666, 0.525853],
                ]
            ]
        },
    ),
    Case(
        "can shift without scaling",
        op="layer_norm",
        inputs={"X": X, "Bias": X[0, 0]},
        attrs={"begin_norm_axis": 2, "epsilon": 5e-4},
        outputs={"Y": standardised(X, 2) + X[0, 0]},
    ),
    Case(
        "l2_normalize leaves zeros alone",
        layer=partial(layers.l2_normalize, axis=0),
        inputs={"x": [0.0, 0.0]},
        outputs={"out": [0.0, 0.0]},
        grads={"x": [1e6, 1e6]},
    ),
    Case(
        "clip_by_norm leaves zeros alone",
        layer=partial(layers.clip_by_norm, max_norm=1.0),
        inputs={"x": [0.0, 0.0]},
        outputs={"out": [0.0, 0.0]},
        no_grad=True,
    ),
]
