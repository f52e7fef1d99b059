from functools import partial

import numpy as np

from cases import Case, ragged, sample, tensor
from paddle.fluid import layers

X = sample(3, 2, 4)
FLAGS = X > -0.5
TIED = [[1.0, 3.0, 3.0, 1.0], [2.0, 0.0, 1.0, 5.0]]
INFINITY = float("inf")


def reduces(name, x):
    layer, formula = getattr(layers, f"reduce_{name}"), getattr(np, name)
    return Case(
        f"reduce_{name} keeps the LoD unless it reduces the first axis",
        layer=lambda x: [layer(x), layer(x, -1), layer(x, [2, 0], keep_dim=True)],
        inputs={"x": ragged(x, [1, 2])},
        outputs={
            "all": formula(x).reshape(1),
            "last": ragged(formula(x, -1), [1, 2]),
            "outer": formula(x, (0, 2), keepdims=True),
        },
    )


CASES = [
    *(reduces(name, X) for name in ("sum", "mean", "prod", "max", "min")),
    *(reduces(name, FLAGS) for name in ("all", "any")),
    Case(
        "every tie takes the whole gradient",
        op="reduce_max",
        inputs={"X": TIED},
        attrs={"dim": [1]},
        outputs={"Out": [3.0, 5.0]},
        grads={"X": [[0.0, 1.0, 1.0, 0.0], [0.0, 0.0, 0.0, 1.0]]},
    ),
    Case(
        "ties at infinity take the gradient too",
        op="reduce_min",
        inputs={"X": [-INFINITY, 0.0, -INFINITY]},
        outputs={"Out": [-INFINITY]},
        grads={"X": [1.0, 0.0, 1.0]},
    ),
    Case(
        "reductions keep int32, and a mean rounds towards zero",
        layer=lambda x: [layers.reduce_sum(x), layers.reduce_mean(x), layers.reduce_prod(x)],
        inputs={"x": tensor([-5, 2], "int32")},
        outputs={
            name: tensor([n], "int32") for name, n in {"sum": -3, "mean": -1, "prod": -10}.items()
        },
    ),
    Case(
        "cumsum runs either way, with or without each value",
        layer=lambda x: [
            layers.cumsum(x),
            layers.cumsum(x, 0, exclusive=True),
            layers.cumsum(x, 1, reverse=True),
            layers.cumsum(x, exclusive=True, reverse=True),
        ],
        inputs={"x": [[1.0, 2.0, 4.0], [8.0, 16.0, 32.0]]},
        outputs={
            "plain": [[1.0, 3.0, 7.0], [8.0, 24.0, 56.0]],
            "exclusive": [[0.0, 0.0, 0.0], [1.0, 2.0, 4.0]],
            "reverse": [[7.0, 6.0, 4.0], [56.0, 48.0, 32.0]],
            "both": [[6.0, 4.0, 0.0], [48.0, 32.0, 0.0]],
        },
    ),
    *(
        Case(
            f"isfinite, has_inf and has_nan judge a whole tensor that holds {value}",
            layer=lambda x: [layers.isfinite(x), layers.has_inf(x), layers.has_nan(x)],
            inputs={"x": [[0.0, value]]},
            outputs={"finite": [value == 1], "inf": [value == INFINITY], "nan": [np.isnan(value)]},
        )
        for value in (1.0, INFINITY, float("nan"))
    ),
    Case(
        "falls, and keeps the LoD",
        op="top_k",
        inputs={"X": ragged(X, [1, 2])},
        attrs={"k": 3},
        outputs={
            "Out": ragged(-np.sort(-X)[..., :3], [1, 2]),
            "Indices": ragged(np.argsort(-X)[..., :3], [1, 2]),
        },
    ),
    Case(
        "the first of two ties wins and takes the gradient",
        op="top_k",
        inputs={"X": TIED},
        outputs={"Out": [[3.0], [5.0]], "Indices": [[1], [3]]},
        grads={"X": [[0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 0.0, 1.0]]},
    ),
    Case(
        "the first of two ties for the last place wins",
        op="top_k",
        inputs={"X": [[3.0, 1.0, 1.0, 0.0]], "K": tensor([2], "int32")},
        outputs={"Out": [[3.0, 1.0]], "Indices": [[0, 1]]},
        grads={"X": [[1.0, 1.0, 0.0, 0.0]]},
    ),
    Case(
        "topk gives values and places",
        layer=lambda x: layers.topk(layers.assign(x), 2),
        inputs={"x": [[2.0, 0.0, 1.0, 5.0]]},
        outputs={"values": [[5.0, 2.0]], "places": [[3, 0]]},
        no_grad=True,
    ),
    Case(
        "argmax and argmin take the first of two ties, along axis 0 by default",
        layer=lambda x: [layers.argmax(x, -1), layers.argmin(x, 1), layers.argmax(x)],
        inputs={"x": TIED},
        outputs={"max": [1, 3], "min": [0, 1], "down": [1, 0, 0, 1]},
    ),
    Case(
        "leaves no axis of a vector",
        op="arg_max",
        inputs={"X": [1, 3, 2]},
        attrs={"axis": 0},
        outputs={"Out": 1},
    ),
    Case(
        "can keep the axis",
        op="arg_min",
        inputs={"X": TIED},
        attrs={"axis": 1, "keepdims": True},
        outputs={"Out": [[0], [1]]},
    ),
    Case(
        "sorts along an axis",
        op="argsort",
        inputs={"X": X},
        attrs={"axis": 0},
        outputs={"Out": np.sort(X, 0), "Indices": np.argsort(X, 0)},
    ),
    Case(
        "argsort keeps ties in order when it falls",
        layer=partial(layers.argsort, descending=True),
        inputs={"input": [[1, 3, 3, 1]]},
        outputs={"values": [[3, 3, 1, 1]], "places": [[1, 2, 0, 3]]},
    ),
]
