import numpy as np

import paddle.fluid as fluid
from cases import Case, many, ragged, sample, tensor
from paddle.fluid import layers

X, Y, W = sample(3, 4), sample(3, 4, seed=1), sample(4, 2)
TABLE = sample(5, 2)

CASES = [
    Case(
        "keeps the LoD",
        op="assign",
        inputs={"X": ragged(X, [1, 2])},
        outputs={"Out": ragged(X, [1, 2])},
    ),
    Case(
        "cuts floats towards zero",
        op="cast",
        inputs={"X": [1.7, -1.7]},
        attrs={"in_dtype": 5, "out_dtype": 2},
        outputs={"Out": tensor([1, -1], "int32")},
    ),
    Case(
        "can add before it multiplies",
        op="scale",
        inputs={"X": X},
        attrs={"scale": 2.0, "bias": 0.5, "bias_after_scale": False},
        outputs={"Out": 2 * (X + 0.5)},
    ),
    Case(
        "keeps integers and their LoD",
        op="scale",
        inputs={"X": ragged([[3], [4]], [2])},
        attrs={"scale": 2.5, "bias": 1.0},
        outputs={"Out": ragged([[7], [9]], [2])},
    ),
    Case("adds three", op="sum", inputs={"X": many(X, Y, X)}, outputs={"Out": 2 * X + Y}),
    Case("has shape [1]", op="mean", inputs={"X": X}, outputs={"Out": X.mean().reshape(1)}),
    Case(
        "flattens trailing axes and keeps the LoD",
        op="mul",
        inputs={"X": ragged(X.reshape(3, 2, 2), [2, 1]), "Y": W},
        outputs={"Out": ragged(X @ W, [2, 1])},
    ),
    Case(
        "adds a bias and applies relu",
        op="fc",
        inputs={"Input": X, "W": W, "Bias": -W[0]},
        attrs={"activation_type": "relu"},
        outputs={"Out": np.maximum(X @ W - W[0], 0)},
    ),
    Case(
        "gives zeros, and no gradient, for the padding id",
        op="lookup_table",
        inputs={"W": TABLE, "Ids": ragged([[4], [1], [4]], [1, 2])},
        attrs={"padding_idx": 1, "is_sparse": True},
        outputs={"Out": ragged(TABLE[[4, 1, 4]] * np.float32([[1], [0], [1]]), [1, 2])},
    ),
    Case(
        "adds an axis",
        op="lookup_table_v2",
        inputs={"W": TABLE, "Ids": [[4], [0]]},
        outputs={"Out": TABLE[[[4], [0]],]},
    ),
    Case(
        "takes an integer from the text, which has more digits than the float",
        op="fill_constant",
        inputs={},
        attrs={"shape": [1], "dtype": 3, "value": 16777217.0, "str_value": "16777217"},
        outputs={"Out": [16777217]},
    ),
    Case(
        "fill_constant takes a size from a variable",
        layer=lambda rows: layers.fill_constant([rows, 2], "float32", 0.5),
        inputs={"rows": tensor([1], "int32")},
        outputs={"out": [[0.5, 0.5]]},
    ),
    Case(
        "fc sums the products of its inputs",
        layer=lambda x, y: layers.fc([x, y], 1, act="tanh"),
        inputs={"x": X, "y": Y},
        outputs={"out": [[-0.328957], [0.939882], [0.139622]]},
    ),
    Case(
        "both embeddings count a negative padding id from the end",
        layer=lambda ids: [
            embed(ids, [4, 2], padding_idx=-1) for embed in (layers.embedding, fluid.embedding)
        ],
        inputs={"ids": [[3], [1]]},
        outputs={
            "old": [[0.0, 0.0], [-0.281956, 0.131511]],
            "new": [[[0.0, 0.0]], [[0.04973, 0.153278]]],
        },
    ),
    Case(
        "cast passes a gradient between floats",
        layer=lambda x: layers.cast(x, "float64"),
        inputs={"x": X},
        outputs={"out": X.astype("float64")},
    ),
]
