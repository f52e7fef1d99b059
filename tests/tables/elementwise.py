from functools import partial

import numpy as np

from cases import Case, ragged, sample, tensor
from paddle.fluid import layers

X, MIDDLE = sample(2, 3, 4, low=0.5, high=2), sample(3, low=0.5, high=2)
ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
}
COMPARISONS = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less_than": np.less,
    "less_equal": np.less_equal,
    "greater_than": np.greater,
    "greater_equal": np.greater_equal,
}
COUNTS = np.array([[1, 2], [3, 2], [0, 5]])


def adds(behaviour, x_shape, y_shape, y_as, axis=-1):
    x, y = sample(*x_shape), sample(*y_shape, seed=1)
    return Case(
        behaviour,
        op="elementwise_add",
        inputs={"X": x, "Y": y},
        attrs={"axis": axis},
        outputs={"Out": x + y.reshape(y_as)},
    )


def into_given_variables(x, y):
    less, negated = (layers.fill_constant([2], "bool", False) for _ in range(2))
    layers.less_than(x, y, cond=less)
    layers.logical_not(less, out=negated)
    return less, negated


CASES = [
    *(
        Case(
            f"elementwise_{name} lines up the shorter operand at an axis, on either side",
            layer=lambda x, y, name=name: [
                getattr(layers, f"elementwise_{name}")(*pair, axis=1) for pair in ((x, y), (y, x))
            ],
            inputs={"x": X, "y": MIDDLE},
            outputs={"xy": formula(X, MIDDLE[:, None]), "yx": formula(MIDDLE[:, None], X)},
        )
        for name, formula in ARITHMETIC.items()
    ),
    adds("lines up at the end by default", (2, 3, 4), (3, 4), (3, 4)),
    adds("lines up at the front", (2, 3, 4), (2,), (2, 1, 1), axis=0),
    adds("lets a shorter operand end in ones", (2, 3, 4), (3, 1), (3, 1), axis=1),
    adds("stretches ones on both sides", (2, 1, 4), (1, 3, 1), (1, 3, 1)),
    adds("takes one number", (2, 3), (1,), (1,)),
    Case(
        "elementwise_sub keeps the first operand's LoD and applies act",
        layer=partial(layers.elementwise_sub, act="relu"),
        inputs={"x": ragged([[1.0], [4.0]], [0, 2]), "y": ragged([[2.0], [1.0]], [1, 1])},
        outputs={"out": ragged([[0.0], [3.0]], [0, 2])},
    ),
    Case(
        "in a tie, Y takes the gradient",
        op="elementwise_max",
        inputs={"X": [1.0, 2.0, 3.0], "Y": [2.0, 2.0, 2.0]},
        outputs={"Out": [2.0, 2.0, 3.0]},
        grads={"X": [0.0, 0.0, 1.0], "Y": [1.0, 1.0, 0.0]},
    ),
    Case(
        "in a tie, Y takes the gradient even when it is the longer",
        op="elementwise_min",
        inputs={"X": [2.0], "Y": [[1.0], [2.0], [3.0]]},
        outputs={"Out": [[1.0], [2.0], [2.0]]},
        grads={"X": [1.0], "Y": [[1.0], [1.0], [0.0]]},
    ),
    Case(
        "integer quotients round towards zero, and remainders have the sign of x",
        layer=lambda x, y: [
            layer(x, y)
            for layer in (
                layers.elementwise_div,
                layers.elementwise_floordiv,
                layers.elementwise_mod,
            )
        ],
        inputs={"x": [7, -7, 7], "y": [2, 2, -2]},
        outputs={"div": [3, -3, -3], "floordiv": [3, -3, -3], "mod": [1, -1, 1]},
    ),
    Case(
        "float remainders have the sign of Y",
        op="elementwise_mod",
        inputs={"X": [-7.5, 7.5], "Y": [2.0, -2.0]},
        outputs={"Out": [0.5, -0.5]},
        no_grad=True,
    ),
    Case(
        "keeps int32",
        op="elementwise_pow",
        inputs={"X": tensor([2, -3, 2], "int32"), "Y": tensor([10, 3, -2], "int32")},
        outputs={"Out": tensor([1024, -27, 0], "int32")},
    ),
    *(
        Case(
            f"{name} broadcasts and keeps the LoD",
            layer=getattr(layers, name),
            inputs={"x": ragged(COUNTS, [2, 1]), "y": [1, 3]},
            outputs={"out": ragged(formula(COUNTS, [1, 3]), [2, 1])},
        )
        for name, formula in COMPARISONS.items()
    ),
    Case(
        "takes floats within 1e-8 as equal",
        op="equal",
        inputs={"X": [0.0, 0.0], "Y": [1e-9, 1e-7]},
        outputs={"Out": [True, False]},
    ),
    Case(
        "comparisons and logic write into given variables",
        layer=into_given_variables,
        inputs={"x": [1, 2], "y": [2, 2]},
        outputs={"less": [True, False], "negated": [False, True]},
    ),
    Case(
        "logic follows its truth tables",
        layer=lambda x, y: [
            layers.logical_and(x, y),
            layers.logical_or(x, y),
            layers.logical_xor(x, y),
        ],
        inputs={"x": [True, True, False], "y": [True, False, False]},
        outputs={
            "and": [True, False, False],
            "or": [True, True, False],
            "xor": [False, True, False],
        },
    ),
    Case(
        "scale, sum, sums and mean compose",
        layer=lambda x: layers.mean(layers.sums([layers.sum([x, x]), layers.scale(x, 3.0, 1.0)])),
        inputs={"x": X},
        outputs={"out": (5 * X + 1).mean().reshape(1)},
    ),
]
