import numpy as np

from cases import Case, many, ragged, sample, tensor
from paddle.fluid import layers

X, DEEP = sample(6, 2), sample(6, 2, 3)
LENGTHS, NESTED = [2, 0, 3, 1], [[1, 3], [2, 0, 3, 1]]
WORDS = ragged(X, LENGTHS)
COUNTS = np.arange(1, 7, dtype="float32").reshape(6, 1)
POOLS = {
    "average": lambda rows: rows.mean(0),
    "sum": lambda rows: rows.sum(0),
    "sqrt": lambda rows: rows.sum(0) / len(rows) ** 0.5,
    "max": lambda rows: rows.max(0),
    "first": lambda rows: rows[0],
    "last": lambda rows: rows[-1],
}


def pooled(rows, kind, empty=0.0):
    parts = np.split(rows, np.cumsum(LENGTHS)[:-1])
    return np.array([POOLS[kind](p) if len(p) else rows[0] * 0 + empty for p in parts], "float32")


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


CASES = [
    Case(
        "max pads an empty sequence, and the first of two ties takes the gradient",
        op="sequence_pool",
        inputs={"X": ragged([[2.0], [2.0], [5.0]], lengths=[2, 0, 1])},
        attrs={"pooltype": "MAX", "pad_value": -1.0},
        outputs={"Out": [[2.0], [-1.0], [5.0]]},
        grads={"X": [[1.0], [0.0], [1.0]]},
    ),
    *(
        Case(
            f"sequence_pool {kind} pads an empty sequence",
            layer=lambda x, kind=kind: layers.sequence_pool(x, kind, pad_value=7.0),
            inputs={"x": WORDS},
            outputs={"out": pooled(X, kind, 7.0)},
        )
        for kind in POOLS
    ),
    *(
        Case(
            f"{kind} keeps the outer level and the trailing axes",
            op="sequence_pool",
            inputs={"X": ragged(DEEP, NESTED)},
            attrs={"pooltype": kind.upper()},
            outputs={"Out": ragged(pooled(DEEP, kind), NESTED[0])},
        )
        for kind in POOLS
    ),
    Case(
        "sequence_first_step and sequence_last_step",
        layer=lambda x: [layers.sequence_first_step(x), layers.sequence_last_step(x)],
        inputs={"x": WORDS},
        outputs={"first": pooled(X, "first"), "last": pooled(X, "last")},
    ),
    Case(
        "sequence_softmax works on the innermost level",
        layer=lambda x: layers.sequence_softmax(x),
        inputs={"x": ragged(X[:, :1], NESTED)},
        outputs={
            "out": ragged(np.vstack([softmax(p) for p in np.split(X[:, :1], [2, 5])]), NESTED)
        },
    ),
    Case(
        "takes a vector",
        op="sequence_softmax",
        inputs={"X": ragged(X[:, 0], [6])},
        outputs={"Out": ragged(softmax(X[:, 0]), [6])},
    ),
    Case(
        "lod_reset takes offsets",
        layer=lambda x: layers.lod_reset(x, target_lod=[0, 4, 6]),
        inputs={"x": ragged(X, NESTED)},
        outputs={"out": ragged(X, [4, 2])},
    ),
    Case(
        "lod_reset takes every level of y",
        layer=lambda x, y: layers.lod_reset(x, y),
        inputs={"x": X, "y": ragged(COUNTS.astype("int64"), NESTED)},
        outputs={"out": ragged(X, NESTED)},
    ),
    Case(
        "lod_reset reads offsets from a y without LoD",
        layer=lambda x, y: layers.lod_reset(x, y),
        inputs={"x": X, "y": tensor([0, 1, 6], "int32")},
        outputs={"out": ragged(X, [1, 5])},
    ),
    Case(
        "lod_append nests a level",
        layer=lambda x: layers.lod_append(x, [0, 1, 2, 3, 4, 5, 6]),
        inputs={"x": WORDS},
        outputs={"out": ragged(X, [LENGTHS, [1] * 6])},
    ),
    Case(
        "sequence_expand repeats rows, and gives no LoD",
        layer=lambda x, y: layers.sequence_expand(x, y),
        inputs={"x": X[:4], "y": ragged(COUNTS.astype("int64"), NESTED)},
        outputs={"out": X[[0, 0, 2, 2, 2, 3]]},
    ),
    Case(
        "sequence_expand repeats whole sequences by an outer level",
        layer=lambda x, y: layers.sequence_expand(x, y, ref_level=0),
        inputs={"x": ragged(X[:3], [1, 2]), "y": ragged(COUNTS.astype("int64"), NESTED)},
        outputs={"out": ragged(X[[0, 1, 2, 1, 2, 1, 2]], [1, 2, 2, 2])},
    ),
    Case(
        "sequence_expand_as takes the LoD of y",
        layer=lambda x, y: layers.sequence_expand_as(x, y),
        inputs={"x": X[:4], "y": ragged(COUNTS.astype("int64"), LENGTHS)},
        outputs={"out": ragged(X[[0, 0, 2, 2, 2, 3]], LENGTHS)},
    ),
    Case(
        "sequence_concat joins sequence by sequence",
        layer=lambda xs: layers.sequence_concat(xs),
        inputs={"xs": many(ragged(X[:3], [2, 0, 1]), ragged(X[3:], [1, 2, 0]))},
        outputs={"out": ragged(X[[0, 1, 3, 4, 5, 2]], [3, 2, 1])},
    ),
    Case(
        "sequence_reverse",
        layer=lambda x: layers.sequence_reverse(x),
        inputs={"x": ragged(DEEP, LENGTHS)},
        outputs={"out": ragged(DEEP[[1, 0, 4, 3, 2, 5]], LENGTHS)},
    ),
    Case(
        "sequence_slice can leave a sequence empty",
        layer=lambda x, offset, length: layers.sequence_slice(x, offset, length),
        inputs={"x": WORDS, "offset": [[1], [0], [1], [0]], "length": [[1], [0], [2], [0]]},
        outputs={"out": ragged(X[[1, 3, 4]], [1, 0, 2, 0])},
    ),
    Case(
        "sequence_reshape",
        layer=lambda x: layers.sequence_reshape(x, 4),
        inputs={"x": ragged(X, [2, 0, 4])},
        outputs={"out": ragged(X.reshape(3, 4), [1, 0, 2])},
    ),
    Case(
        "keeps the outer level",
        op="sequence_erase",
        inputs={"X": ragged([[1], [2], [3], [2], [4], [3]], NESTED, "int32")},
        attrs={"tokens": [2, 3]},
        outputs={"Out": ragged([[1], [4]], [[1, 3], [1, 0, 1, 0]], "int32")},
    ),
    Case(
        "sequence_scatter adds up repeated ids",
        layer=lambda x, ids, updates: layers.sequence_scatter(x, ids, updates),
        inputs={
            "x": X[:4],
            "ids": ragged([[1], [1], [0], [1], [0], [0]], LENGTHS),
            "updates": ragged(COUNTS, LENGTHS),
        },
        outputs={"out": X[:4] + np.float32([[0, 3], [0, 0], [8, 4], [6, 0]])},
    ),
    Case(
        "sequence_pad fills up to the longest",
        layer=lambda x: layers.sequence_pad(x, layers.assign(np.float32([9]))),
        inputs={"x": ragged(COUNTS[:3], [1, 0, 2])},
        outputs={"out": [[[1.0], [9.0]], [[9.0], [9.0]], [[2.0], [3.0]]], "length": [1, 0, 2]},
    ),
    Case(
        "sequence_pad fills up to maxlen with a row",
        layer=lambda x, row: layers.sequence_pad(x, row, maxlen=3),
        inputs={"x": ragged([[1, 2], [3, 4], [5, 6]], [1, 2]), "row": [8, 9]},
        outputs={"out": [[[1, 2], [8, 9], [8, 9]], [[3, 4], [5, 6], [8, 9]]], "length": [1, 2]},
    ),
    Case(
        "sequence_unpad",
        layer=lambda x, length: layers.sequence_unpad(x, length),
        inputs={"x": X.reshape(3, 2, 2), "length": [1, 0, 2]},
        outputs={"out": ragged(X[[0, 4, 5]], [1, 0, 2])},
    ),
    Case(
        "sequence_unpad makes a column of a matrix",
        layer=lambda x, length: layers.sequence_unpad(x, length),
        inputs={"x": [[1, 2], [3, 4]], "length": [2, 1]},
        outputs={"out": ragged([[1], [2], [3]], [2, 1])},
    ),
    Case(
        "sequence_mask is as wide as the longest",
        layer=lambda x: layers.sequence_mask(x),
        inputs={"x": [[2], [0]]},
        outputs={"out": [[[1, 1]], [[0, 0]]]},
    ),
    Case(
        "sequence_mask cuts at maxlen",
        layer=lambda x: layers.sequence_mask(x, 2, "float32"),
        inputs={"x": [1, 5]},
        outputs={"out": [[1.0, 0.0], [1.0, 1.0]]},
    ),
    Case(
        "sequence_mask takes maxlen from a variable",
        layer=lambda x, maxlen: layers.sequence_mask(x, maxlen, "bool"),
        inputs={"x": [1, 2], "maxlen": tensor([3], "int32")},
        outputs={"out": [[True, False, False], [True, True, False]]},
    ),
    Case(
        "sequence_enumerate stops at each end",
        layer=lambda x: layers.sequence_enumerate(x, 2, pad_value=-1),
        inputs={"x": ragged(COUNTS, LENGTHS, "int64")},
        outputs={"out": ragged([[1, 2], [2, -1], [3, 4], [4, 5], [5, -1], [6, -1]], LENGTHS)},
    ),
    Case(
        "sequence_conv centres an even window to the left, with a bias and an activation",
        layer=lambda x: layers.sequence_conv(x, 1, 4, act="tanh"),
        inputs={"x": WORDS},
        outputs={
            "out": ragged(
                [[0.095867], [-0.315032], [-0.189572], [0.224055], [0.749874], [0.293819]],
                [2, 0, 3, 1],
            )
        },
    ),
    Case(
        "sequence_conv can look only ahead",
        layer=lambda x: layers.sequence_conv(x, 1, 2, padding_start=1, bias_attr=False),
        inputs={"x": WORDS},
        outputs={
            "out": ragged([[0.241067], [0.0], [-0.28026], [-0.088842], [0.0], [0.0]], [2, 0, 3, 1])
        },
    ),
    Case(
        "reads trainable padding beyond both ends",
        op="sequence_conv",
        inputs={
            "X": ragged(COUNTS[:3], [2, 1]),
            "PaddingData": [[7.0], [8.0], [9.0]],
            "Filter": np.eye(4, dtype="float32"),
        },
        attrs={"contextLength": 4, "contextStart": -2, "paddingTrainable": True},
        outputs={"Out": ragged([[7, 8, 1, 2], [8, 1, 2, 9], [7, 8, 3, 9]], [2, 1], "float32")},
    ),
    Case(
        "row_conv",
        layer=lambda x: layers.row_conv(x, 2, act="tanh"),
        inputs={"x": ragged(X[:, :1], [2, 4])},
        outputs={
            "out": ragged(
                [[0.158597], [-0.347677], [0.427145], [-0.293568], [0.329945], [0.020277]], [2, 4]
            )
        },
    ),
    Case(
        "takes a padded batch",
        op="row_conv",
        inputs={"X": COUNTS.reshape(2, 3, 1), "Filter": [[1.0], [10.0]]},
        outputs={"Out": np.float32([21, 32, 3, 54, 65, 6]).reshape(2, 3, 1)},
    ),
    Case(
        "im2sequence lays out channels, then lines, then columns",
        layer=lambda x: layers.im2sequence(x, [1, 2], stride=[1, 2], padding=[0, 1, 0, 0]),
        inputs={"x": COUNTS.reshape(1, 2, 1, 3)},
        outputs={"out": ragged([[0, 1, 0, 4], [2, 3, 5, 6]], [2], "float32")},
    ),
    Case(
        "im2sequence stops at each image's true size",
        layer=lambda x, size: layers.im2sequence(x, input_image_size=size, out_stride=2),
        inputs={"x": X.reshape(2, 1, 2, 3), "size": [[1.5, 3.5], [3.5, 1.5]]},
        outputs={"out": ragged(X.reshape(12, 1)[[0, 1, 6, 9]], [2, 2])},
        no_grad=["size"],
    ),
]
