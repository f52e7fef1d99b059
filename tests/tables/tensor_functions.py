"""The tensor functions of 1.8 and the rarer losses, against NumPy."""

import numpy as np

from cases import Case, many, ragged, sample
from paddle.fluid import layers

A, B, M = sample(4, 3), sample(4, 3, seed=9), sample(3, 2)
CUBE, ROW = sample(2, 3, 4), sample(3)
LENGTHS = [1, 3]
SCORES = np.float32([[-1.7], [0.4], [1.6], [-0.3]])
CLICKS = np.float32([[1], [0], [1], [1]])
SOFTPLUS = np.log1p(np.exp(SCORES))
INT32 = 2


def op(behaviour, name, inputs, out, no_grad=(), **attrs):
    outputs = out if isinstance(out, dict) else {"Out": out}
    return Case(behaviour, op=name, inputs=inputs, outputs=outputs, attrs=attrs, no_grad=no_grad)


def layer(behaviour, function, *outputs, no_grad=(), **inputs):
    named = {str(place): each for place, each in enumerate(outputs)}
    return Case(behaviour, layer=function, inputs=inputs, outputs=named, no_grad=no_grad)


def int32(*values):
    return np.int32(values)


def one(value):
    return np.float32([value])


def log_softmax(x, axis):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


OPERATORS = [
    op(
        "a row broadcasts over the product",
        "addmm",
        {"Input": M[:1], "X": A, "Y": M},
        2 * A @ M - M[:1],
        Alpha=2.0,
        Beta=-1.0,
    ),
    op("a product for each item", "bmm", {"X": CUBE, "Y": sample(2, 4, 1)}, CUBE @ sample(2, 4, 1)),
    op("rows give a column", "dot", {"X": A, "Y": B}, (A * B).sum(1, keepdims=True)),
    op("integers stay integers", "dot", {"X": int32(1, 2), "Y": int32(3, 4)}, int32(11)),
    op(
        "the axis is the first of size 3",
        "cross",
        {"X": ragged(A, LENGTHS), "Y": B},
        ragged(np.cross(A, B), LENGTHS),
    ),
    op("the shorter rank is padded", "kron", {"X": A, "Y": ROW}, np.kron(A, ROW)),
    op(
        "the inputs broadcast",
        "dist",
        {"X": A, "Y": ROW},
        one((abs(A - ROW) ** 3).sum() ** (1 / 3)),
        p=3.0,
    ),
    op(
        "a shorter axis repeats",
        "dist",
        {"X": A, "Y": B[:2]},
        one(np.linalg.norm(A - np.tile(B[:2], (2, 1)))),
    ),
    Case(
        "ties for the largest gap all take the gradient",
        op="dist",
        attrs={"p": float("inf")},
        inputs={"X": [2.0, -2.0, 1.0], "Y": [0.0]},
        outputs={"Out": [2.0]},
        grads={"X": [1.0, -1.0, 0.0], "Y": [0.0]},
        zero_grad=["Y"],
    ),
    op(
        "the axis may stay",
        "p_norm",
        {"X": CUBE},
        np.linalg.norm(CUBE, 3, 1, True),
        porder=3.0,
        axis=1,
        keepdim=True,
    ),
    op("a vector gives one value", "p_norm", {"X": ROW}, one(np.linalg.norm(ROW))),
    op(
        "over two axes",
        "frobenius_norm",
        {"X": CUBE},
        np.linalg.norm(CUBE, axis=(1, 2)),
        dim=[1, 2],
    ),
    op(
        "swapped axes turn the offset",
        "trace",
        {"Input": CUBE},
        np.trace(CUBE, 1, 2, 1),
        offset=1,
        dim1=2,
        dim2=1,
    ),
    op(
        "an offset widens the matrices",
        "diag_embed",
        {"Input": M},
        np.stack([np.diag(row, -1) for row in M], 1),
        True,
        offset=-1,
        dim1=0,
    ),
    op("above a diagonal", "tril_triu", {"X": CUBE}, np.triu(CUBE, 1), diagonal=1, lower=False),
    op("small values stay exact", "log1p", {"X": A / 2}, np.log1p(A / 2)),
    op("by default", "mish", {"X": 3 * A}, 3 * A * np.tanh(np.log1p(np.exp(3 * A)))),
    op(
        "past the threshold softplus is x or exp(x)",
        "mish",
        {"X": SCORES},
        SCORES * np.tanh(np.select([SCORES > 1, SCORES < -1], [SCORES, np.exp(SCORES)], SOFTPLUS)),
        threshold=1.0,
    ),
    op("keeps the LoD", "minus", {"X": ragged(A, LENGTHS), "Y": B}, ragged(A - B, LENGTHS)),
    op("after broadcasting", "equal_reduce", {"X": [[1, 1], [2, 2]], "Y": [1, 2]}, [True], axis=0),
    op("one difference is enough", "equal_reduce", {"X": [[1, 1], [2, 2]], "Y": [1, 2]}, [False]),
    op(
        "rtol scales with Other",
        "allclose",
        {"Input": [1.0], "Other": [2.0]},
        [True],
        True,
        rtol=0.6,
    ),
    op("and not with Input", "allclose", {"Input": [2.0], "Other": [1.0]}, [False], True, rtol=0.6),
    op("two axes", "flip", {"X": CUBE}, CUBE[::-1, :, ::-1], dims=[0, -1]),
    op(
        "shifts wrap",
        "roll",
        {"X": CUBE},
        np.roll(CUBE, (4, -1), (1, 2)),
        shifts=[4, -1],
        dims=[1, -1],
    ),
    op(
        "a column taken twice gets both gradients",
        "index_sample",
        {"X": M, "Index": [[1, 1], [0, 1], [0, 0]]},
        M[[[0], [1], [2]], [[1, 1], [0, 1], [0, 0]]],
    ),
    op(
        "shards round up",
        "shard_index",
        {"X": [[3], [4], [6]]},
        [[-5], [0], [2]],
        index_num=7,
        nshards=2,
        shard_id=1,
        ignore_value=-5,
    ),
    op(
        "values come as they first appear",
        "unique_with_counts",
        {"X": [5, 2, 5, 9, 2, 5]},
        {"Out": [5, 2, 9], "Index": int32(0, 1, 0, 2, 1, 0), "Count": int32(3, 2, 1)},
        dtype=INT32,
    ),
    op(
        "columns keep the LoD",
        "unbind",
        {"X": ragged(A, LENGTHS)},
        many(*(ragged(column, LENGTHS) for column in A.T)),
        axis=1,
    ),
    op(
        "the first axis varies slowest",
        "meshgrid",
        {"X": many(ROW, M[0])},
        many(*np.meshgrid(ROW, M[0], indexing="ij")),
    ),
    op(
        "the ends are padded",
        "pad_constant_like",
        {"X": A, "Y": M},
        np.pad(M, [(0, 1), (0, 1)], "constant", constant_values=7),
        ["X"],
        pad_value=7.0,
    ),
    op("-1 takes the rest", "crop_tensor", {"X": A}, A[1:, 1:2], shape=[-1, 1], offsets=[1, 1]),
    op(
        "a shape in one tensor keeps the LoD",
        "crop_tensor",
        {"X": ragged(A, LENGTHS), "Shape": int32(4, 2), "Offsets": int32(0, 1)},
        ragged(A[:, 1:], LENGTHS),
    ),
    op(
        "in another dtype",
        "fill_zeros_like2",
        {"X": A},
        np.zeros((4, 3), "int32"),
        True,
        dtype=INT32,
    ),
    op("a seed is passed on", "seed", {}, int32(7), seed=7),
    op(
        "nothing past a margin of 1",
        "hinge_loss",
        {"Logits": SCORES, "Labels": CLICKS},
        {"Loss": [[2.7], [1.4], [0.0], [1.3]]},
        ["Labels"],
    ),
    Case(
        "linear below a margin of -1",
        op="modified_huber_loss",
        inputs={"X": SCORES, "Y": CLICKS},
        outputs={
            "IntermediateVal": SCORES * (2 * CLICKS - 1),
            "Out": [[6.8], [1.96], [0.0], [1.69]],
        },
        no_grad=["Y"],
        detached=["IntermediateVal"],
    ),
    Case(
        "one row serves all",
        op="squared_l2_distance",
        inputs={"X": A, "Y": B[:1]},
        outputs={"sub_result": A - B[:1], "Out": ((A - B[:1]) ** 2).sum(1, keepdims=True)},
        detached=["sub_result"],
    ),
    Case(
        "a center moves by the rate over one more than its count",
        op="center_loss",
        inputs={
            "X": [[4.0], [2.0], [1.0]],
            "Label": [[0], [0], [2]],
            "Centers": [[0.0], [5.0], [3.0]],
            "CenterUpdateRate": [0.5],
        },
        attrs={"cluster_num": 3, "need_update": True},
        outputs={
            "CentersOut": [[1.0], [5.0], [2.5]],
            "SampleCenterDiff": [[4.0], [2.0], [-2.0]],
            "Loss": [[8.0], [2.0], [2.0]],
        },
        no_grad=["Centers", "CenterUpdateRate"],
        detached=["CentersOut", "SampleCenterDiff"],
    ),
    Case(
        "logits past a bound get no gradient",
        op="teacher_student_sigmoid_loss",
        inputs={"X": [[0.0], [3.0]], "Label": [[-2.0], [-2.0]]},
        attrs={"soft_max_up_bound": 2.0},
        outputs={"Y": [[0.693147], [3.048587]]},
        no_grad=["Label"],
        grads={"X": [[0.5], [0.0]]},
    ),
]

TEACHER = np.float32([[-2], [-1], [0.3], [1.8]])
PAIRS = np.float32([[1, 0, 1, 0], [0, 2, 0, 0], [1, 0, 1, 0], [0, 0, 0, 2]]) / 2
SCALES = abs(B) + 0.5
P, Q = log_softmax(A, 1), log_softmax(B, 1)

LAYERS = [
    layer(
        "clamp with only a max leaves negative values",
        lambda x: layers.clamp(x, max=0.2),
        np.minimum(A, 0.2),
        x=A,
    ),
    layer(
        "clamp takes a variable",
        lambda x, low: layers.clamp(x, low),
        np.maximum(A, 0.1),
        x=A,
        low=[0.1],
        no_grad=["low"],
    ),
    layer("addcmul", lambda x, y: layers.addcmul(x, x, y, 0.5), A + A * B / 2, x=A, y=B),
    layer("logsumexp", lambda x: layers.logsumexp(x, 1), np.log(np.exp(A).sum(1)), x=A),
    layer("log_softmax", lambda x: layers.log_softmax(x, 0), log_softmax(A, 0), x=A),
    layer(
        "cross takes the axis 0",
        lambda x, y: layers.cross(x, y, 0),
        np.cross(A[:3], B[:3], axis=0),
        x=A[:3],
        y=B[:3],
    ),
    layer(
        "t, tril and trace",
        lambda x: [layers.t(x), layers.tril(x, -1, "low"), layers.trace(x)],
        A.T,
        np.tril(A, -1),
        one(A.trace()),
        x=A,
    ),
    layer("roll without dims moves all values", lambda x: layers.roll(x, 1), np.roll(A, 1), x=A),
    layer(
        "crop_tensor takes lists that hold variables",
        lambda x, n: layers.crop_tensor(x, [n, -1], [1, n]),
        A[1:3, 2:],
        x=A,
        n=int32(2),
    ),
    layer(
        "nonzero gives a column for each axis",
        lambda x: layers.nonzero(x, as_tuple=True),
        [[0], [1]],
        [[0], [0]],
        [[1], [0]],
        x=[[[0, 3]], [[4, 0]]],
    ),
    layer(
        "unique",
        lambda x: layers.unique(x, "int64"),
        [2.5, 1.0],
        [0, 1, 0],
        x=[2.5, 1.0, 2.5],
        no_grad=True,
    ),
    layer(
        "rank, size and full_like",
        lambda x: [layers.rank(x), layers.size(x), layers.full_like(x, 3)],
        int32(2),
        [2],
        [[3, 3]],
        x=[[0, 1]],
    ),
    layer(
        "eye, full and linspace",
        lambda: [
            layers.eye(2, 3, [2]),
            layers.full([2], 4, dtype="int32"),
            layers.linspace(1, 0, 3, "float32"),
        ],
        np.float32([np.eye(2, 3)] * 2),
        int32(4, 4),
        [1.0, 0.5, 0.0],
    ),
    layer(
        "a seed gives the original's integers",
        lambda: [layers.randint(-3, 900, [4], seed=5), layers.randperm(6, seed=5)],
        [-3, 380, 3, 410],
        [0, 1, 5, 2, 3, 4],
    ),
    layer(
        "teacher_student_sigmoid_loss reads a click and a teacher from the label",
        layers.teacher_student_sigmoid_loss,
        SOFTPLUS * np.float32([[1], [1], [2], [2]]) - SCORES * np.float32([[0], [1], [0.3], [1.8]]),
        input=SCORES,
        label=TEACHER,
        no_grad=["label"],
    ),
    layer(
        "npair_loss shares the target among equal labels",
        lambda anchor, positive, labels: layers.npair_loss(anchor, positive, labels, 0.4),
        one(((A**2).sum() + (B**2).sum()) / 40 - (PAIRS * log_softmax(A @ B.T, 1)).sum() / 4),
        anchor=A,
        positive=B,
        labels=[1, 2, 1, 3],
    ),
    layer(
        "Normal has a density, an entropy and a divergence",
        lambda loc, scale, x: [
            layers.Normal(loc, scale).log_prob(x),
            layers.Normal(loc, scale).entropy(),
            layers.Normal(loc, scale).kl_divergence(layers.Normal(0.0, 2.0)),
        ],
        np.log(
            np.exp(-(((ROW - A) / SCALES) ** 2) / 2) / SCALES / np.float32(2 * np.pi) ** 0.5
        ).astype("float32"),
        np.log(2 * np.pi * np.e * SCALES**2) / 2,
        np.log(2 / SCALES) + (SCALES**2 + A**2) / 8 - 0.5,
        loc=A,
        scale=SCALES,
        x=ROW,
    ),
    layer(
        "Uniform has no density outside its bounds",
        lambda: layers.Uniform([0.0, 1.0], [2.0, 3.0]).log_prob(layers.full([2], 0.5)),
        [-0.693147, -np.inf],
    ),
    layer(
        "Categorical has an entropy and a divergence",
        lambda p, q: [
            layers.Categorical(p).entropy(),
            layers.Categorical(p).kl_divergence(layers.Categorical(q)),
        ],
        -(np.exp(P) * P).sum(1, keepdims=True),
        (np.exp(P) * (P - Q)).sum(1, keepdims=True),
        p=A,
        q=B,
    ),
    layer(
        "MultivariateNormalDiag takes a covariance",
        lambda loc, scale, mean, covariance: [
            layers.MultivariateNormalDiag(loc, scale).entropy(),
            layers.MultivariateNormalDiag(loc, scale).kl_divergence(
                layers.MultivariateNormalDiag(mean, covariance)
            ),
        ],
        [3.184451],
        [1.875],
        loc=[1.0, 0.0],
        scale=[[4.0, 0.0], [0.0, 0.5]],
        mean=[0.0, 1.0],
        covariance=[[1.0, 0.0], [0.0, 2.0]],
    ),
]

CASES = OPERATORS + LAYERS
