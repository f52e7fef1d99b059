import math
from functools import partial

import numpy as np

from cases import Case, ragged, sample, tensor
from paddle.fluid import layers

WIDE = sample(3, 4, low=-4, high=4)
UNIT = sample(3, 4, low=0.1, high=0.9)
CUBE = sample(2, 2, 2)
erf = np.vectorize(math.erf)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.log1p(np.exp(x))


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


def gelu_by_tanh(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def follows(name, formula, x=WIDE, zero_grad=(), **options):
    return Case(
        f"{name}{options or ''} follows its formula and keeps the LoD",
        layer=partial(getattr(layers, name), **options),
        inputs={"x": ragged(x, [1, 2])},
        outputs={"out": ragged(formula(x), [1, 2], "float32")},
        zero_grad=zero_grad,
    )


def at_kinks(name, x, out, slopes, **options):
    return Case(
        f"{name}{options or ''} has the original's slope at its kinks",
        layer=partial(getattr(layers, name), **options),
        inputs={"x": tensor(x, "float32")},
        outputs={"out": tensor(out, "float32")},
        zero_grad=() if any(slopes) else True,
        grads={"x": tensor(slopes, "float32")},
    )


CASES = [
    follows("abs", np.abs),
    follows("acos", np.arccos, UNIT),
    follows("asin", np.arcsin, UNIT),
    follows("atan", np.arctan),
    follows("brelu", lambda x: x.clip(-1, 2), t_min=-1.0, t_max=2.0),
    follows("ceil", np.ceil, zero_grad=True),
    follows("cos", np.cos),
    follows("elu", lambda x: elu(x, 0.5), alpha=0.5),
    follows("erf", erf),
    follows("exp", np.exp),
    follows("floor", np.floor, zero_grad=True),
    follows("gelu", lambda x: x / 2 * (1 + erf(x / math.sqrt(2)))),
    follows("gelu", gelu_by_tanh, approximate=True),
    follows("hard_shrink", lambda x: x * (abs(x) > 2), threshold=2.0),
    follows("hard_sigmoid", lambda x: (0.3 * x + 0.4).clip(0, 1), slope=0.3, offset=0.4),
    follows("hard_swish", lambda x: x * (x + 3).clip(0, 6) / 6),
    follows("leaky_relu", lambda x: np.maximum(x, 0.02 * x)),
    follows("leaky_relu", lambda x: np.maximum(x, 2 * x), alpha=2.0),
    follows("log", np.log, UNIT),
    follows("logsigmoid", lambda x: -softplus(-x)),
    follows("pow", lambda x: x**2.5, UNIT, factor=2.5),
    follows("reciprocal", lambda x: 1 / x, UNIT),
    follows("relu", lambda x: x.clip(0)),
    follows("relu6", lambda x: x.clip(0, 2), threshold=2.0),
    follows("round", np.round, zero_grad=True),
    follows("rsqrt", lambda x: x**-0.5, UNIT),
    follows("selu", lambda x: 1.050701 * elu(x, 1.673263)),
    follows("selu", lambda x: 2 * elu(x, 3), scale=2.0, alpha=3.0),
    follows("sigmoid", sigmoid),
    follows("sign", np.sign, zero_grad=True),
    follows("sin", np.sin),
    follows("soft_relu", lambda x: softplus(x.clip(-2, 2)), threshold=2.0),
    follows("softplus", softplus),
    follows("softshrink", lambda x: x - x.clip(-2, 2), alpha=2.0),
    follows("softsign", lambda x: x / (1 + abs(x))),
    follows("sqrt", np.sqrt, UNIT),
    follows("square", np.square),
    follows("stanh", lambda x: 1.7159 * np.tanh(0.67 * x)),
    follows("swish", lambda x: x * sigmoid(x)),
    follows("tanh", np.tanh),
    follows("tanh_shrink", lambda x: x - np.tanh(x)),
    follows("thresholded_relu", lambda x: x * (x > 1)),
    at_kinks("abs", [0], [0], [0]),
    at_kinks("relu", [0], [0], [0]),
    at_kinks("leaky_relu", [0], [0], [0.02]),
    at_kinks("elu", [0], [0], [0.5], alpha=0.5),
    at_kinks("relu6", [0, 6], [0, 6], [0, 0]),
    at_kinks("brelu", [0, 24], [0, 24], [0, 0]),
    at_kinks("thresholded_relu", [1], [0], [0]),
    at_kinks("hard_shrink", [-0.5, 0.5], [0, 0], [0, 0]),
    at_kinks("softshrink", [-0.5, 0.5], [0, 0], [0, 0]),
    at_kinks("hard_sigmoid", [-2, 2], [0, 1], [0, 0], slope=0.25),
    at_kinks("hard_swish", [-3, 3], [0, 3], [0, 1]),
    at_kinks("hard_swish", [-3, 1, 5], [0, 2, 15], [0, 2.5, 1], scale=2.0),
    at_kinks("round", [0.5, -2.5, 0.49999997], [1, -3, 0], [0, 0, 0]),
    Case(
        "scales its gate by beta",
        op="swish",
        inputs={"X": WIDE},
        attrs={"beta": 2.0},
        outputs={"Out": WIDE * sigmoid(2 * WIDE)},
    ),
    Case(
        "abs, exp, square and pow keep integers",
        layer=lambda x: [layers.abs(x), layers.exp(x), layers.square(x), layers.pow(x, 3.5)],
        inputs={"x": [-2, 3]},
        outputs={"abs": [2, 3], "exp": [0, 20], "square": [4, 9], "pow": [-8, 27]},
    ),
    Case(
        "pow takes its factor from a variable",
        layer=layers.pow,
        inputs={"x": [2.0, 3.0], "factor": [3.0]},
        outputs={"out": [8.0, 27.0]},
        grads={"x": [12.0, 27.0]},
    ),
    Case(
        "prelu has one slope, one a channel or one an element",
        layer=lambda x: [layers.prelu(x, mode) for mode in ("all", "channel", "element")],
        inputs={"x": -UNIT[:2].reshape(2, 2, 2)},
        outputs={
            "all": [
                [[-0.127115, -0.184944], [-0.227313, -0.135434]],
                [[-0.299249, -0.048318], [-0.03541, -0.255087]],
            ],
            "channel": [
                [[-0.078618, -0.114384], [0.157133, 0.093621]],
                [[-0.185079, -0.029884], [0.024478, 0.176333]],
            ],
            "element": [
                [[-0.00265, 0.211819], [0.109335, -0.019649]],
                [[-0.006239, 0.055339], [0.017032, -0.037009]],
            ],
        },
    ),
    Case(
        "leaves positive values alone",
        op="prelu",
        inputs={"X": CUBE, "Alpha": [0.1, 0.5]},
        attrs={"mode": "channel"},
        outputs={"Out": np.where(CUBE > 0, CUBE, CUBE * np.float32([[0.1], [0.5]]))},
    ),
]
