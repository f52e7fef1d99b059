import numpy as np

from cases import Case, many, ragged, sample, tensor
from paddle.fluid import layers

X, Y, CUBE = sample(3, 4), sample(3, 4, seed=1), sample(2, 3, 4)
ROWS = ragged(X, [1, 2])


def int32(*values):
    return tensor(values, "int32")


def row(behaviour, layer, out, no_grad=(), **inputs):
    return Case(behaviour, layer=layer, inputs=inputs, outputs={"out": out}, no_grad=no_grad)


CASES = [
    row(
        "reshape copies a 0, works out a -1 and keeps the LoD with the rows",
        lambda x: layers.reshape(x, [0, -1, 2]),
        ragged(X.reshape(3, 2, 2), [1, 2]),
        x=ROWS,
    ),
    row(
        "reshape drops the LoD with the rows, and applies act",
        lambda x: layers.reshape(x, [-1, 2], act="tanh"),
        np.tanh(X).reshape(6, 2),
        x=ROWS,
    ),
    row(
        "reshape takes sizes from variables",
        lambda x, n: layers.reshape(x, [n, -1]),
        X.reshape(2, 6),
        x=X,
        n=int32(2),
    ),
    row(
        "reshape takes its shape from a variable",
        lambda x, shape: layers.reshape(x, shape),
        X.reshape(6, 2),
        x=X,
        shape=int32(-1, 2),
    ),
    row(
        "reshape in place rebinds the name",
        lambda x: layers.reshape(x * 2, [12], inplace=True),
        2 * X.ravel(),
        x=X,
    ),
    row(
        "reshape reads a transposed tensor in its new order",
        lambda x: layers.reshape(layers.transpose(x, [2, 0, 1]), [4, 6]),
        CUBE.transpose(2, 0, 1).reshape(4, 6),
        x=CUBE,
    ),
    row("transpose drops the LoD", lambda x: layers.transpose(x, [1, 0]), X.T, x=ROWS),
    row(
        "squeeze drops the axes named",
        lambda x: layers.squeeze(x, [-1]),
        X[None],
        x=X[None, :, :, None],
    ),
    row(
        "squeeze drops every axis of size 1",
        lambda x: layers.squeeze(x, []),
        ROWS,
        x=ragged(X[:, None, :, None], [1, 2]),
    ),
    row(
        "unsqueeze inserts axes in turn",
        lambda x: layers.unsqueeze(x, [2, 1, -1]),
        ragged(X.reshape(3, 1, 4, 1, 1), [1, 2]),
        x=ROWS,
    ),
    row(
        "unsqueeze takes an axis from a variable",
        lambda x, axis: layers.unsqueeze(x, [0, axis]),
        X.reshape(1, 3, 1, 4),
        x=X,
        axis=int32(2),
    ),
    row("flatten makes a matrix", lambda x: layers.flatten(x, 2), CUBE.reshape(6, 4), x=CUBE),
    row("flatten can make one row", lambda x: layers.flatten(x, 0), CUBE.reshape(1, 24), x=CUBE),
    row("shape gives int32", lambda x: layers.shape(x), int32(2, 3, 4), x=CUBE),
    row(
        "concat on columns keeps the first LoD",
        lambda x, y: layers.concat([x, y], -1),
        ragged(np.hstack([X, Y]), [1, 2]),
        x=ROWS,
        y=Y,
    ),
    row(
        "concat on rows chains nested sequences",
        lambda x, y: layers.concat([x, y]),
        ragged(np.vstack([X, Y]), [[2, 1, 2], [1, 2, 2, 0, 1]]),
        x=ragged(X, [[2], [1, 2]]),
        y=ragged(Y, [[1, 2], [2, 0, 1]]),
    ),
    row(
        "concat takes its axis from a variable",
        lambda x, y, axis: layers.concat([x, y], axis),
        np.hstack([X, Y]),
        x=X,
        y=Y,
        axis=int32(1),
    ),
    row("stack adds an axis", lambda x, y: layers.stack([x, y], -1), np.dstack([X, Y]), x=X, y=Y),
    row("unstack drops an axis", lambda x: layers.unstack(x, -2), many(*X), x=X),
    row(
        "split makes equal parts, which keep the LoD",
        lambda x: layers.split(x, 2),
        many(ragged(X[:, :2], [1, 2]), ragged(X[:, 2:], [1, 2])),
        x=ROWS,
    ),
    row(
        "split gives the rest to a section of -1",
        lambda x: layers.split(x, [-1, 1], 0),
        many(X[:2], X[2:]),
        x=ROWS,
    ),
    row(
        "split takes sections and the axis from variables",
        lambda x, n, dim: layers.split(x, [n, -1], dim),
        many(X[:, :1], X[:, 1:]),
        x=X,
        n=int32(1),
        dim=int32(1),
    ),
    row(
        "expand tiles",
        lambda x: layers.expand(x, [1, 2]),
        ragged(np.tile(X, [1, 2]), [1, 2]),
        x=ROWS,
    ),
    row(
        "expand takes times from a variable",
        lambda x, n: layers.expand(x, [n, 1]),
        np.tile(X, [2, 1]),
        x=X,
        n=int32(2),
    ),
    row(
        "expand_as tiles to the target",
        lambda x, like: layers.expand_as(x, like),
        np.tile([[1, 2]], [3, 2]),
        x=[[1, 2]],
        like=np.zeros((3, 4), "int64"),
    ),
    row(
        "expand_as adds the gradients of its copies",
        lambda x, like: layers.expand_as(x, like),
        np.tile(X, [2, 1]),
        x=X,
        like=np.zeros((6, 4), "float32"),
        no_grad=["like"],
    ),
    row(
        "slice clamps its bounds and keeps the LoD",
        lambda x: layers.slice(x, [1], [-3], [99]),
        ragged(X[:, 1:], [1, 2]),
        x=ROWS,
    ),
    row(
        "slice takes bounds from variables",
        lambda x, start, ends: layers.slice(x, [0, 1], [start, 0], ends),
        X[1:3, :-1],
        x=ROWS,
        start=int32(1),
        ends=int32(3, -1),
    ),
    row(
        "strided_slice steps both ways",
        lambda x: layers.strided_slice(x, [1, 2], [0, 3], [3, 0], [2, -2]),
        CUBE[:, ::2, 3:0:-2],
        x=CUBE,
    ),
    row(
        "strided_slice goes back to the front for an end of -1",
        lambda x, step: layers.strided_slice(x, [1], [2], [-1], [step]),
        X[:, 2::-1],
        x=X,
        step=int32(-1),
    ),
    row("reverse turns axes", lambda x: layers.reverse(x, [0, 2]), CUBE[::-1, :, ::-1], x=CUBE),
    Case(
        "takes the shape of Y at offsets from a tensor",
        op="crop",
        inputs={"X": X, "Y": np.zeros((2, 2), "float32"), "Offsets": int32(1, 2)},
        outputs={"Out": X[1:, 2:]},
        no_grad=["Y"],
    ),
    row(
        "pad adds a border",
        lambda x: layers.pad(x, [0, 0, 1, 2], 0.5),
        ragged(np.pad(X, [(0, 0), (1, 2)], "constant", constant_values=0.5), [1, 2]),
        x=ROWS,
    ),
    Case(
        "cuts rows",
        op="split_byref",
        inputs={"X": X},
        attrs={"sections": [1, 2]},
        outputs={"Out": many(X[:1], X[1:])},
    ),
]

for mode in ("constant", "reflect", "edge"):
    for layout, margins in (
        ("NCHW", [(0, 0), (0, 0), (1, 0), (2, 1)]),
        ("NHWC", [(0, 0), (1, 0), (2, 1), (0, 0)]),
    ):
        CASES.append(
            row(
                f"pad2d pads {layout} in {mode} mode",
                lambda x, mode=mode, layout=layout: layers.pad2d(x, [1, 0, 2, 1], mode, 0, layout),
                np.pad(CUBE[None], margins, mode),
                x=CUBE[None],
            )
        )

for op, attrs, out in [
    ("reshape", {"shape": [4, -1]}, X.reshape(4, 3)),
    ("transpose", {"axis": [2, 1, 0]}, X.T[:, None]),
    ("squeeze", {"axes": [1]}, X),
    ("unsqueeze", {"axes": [0]}, X[None, :, None]),
    ("flatten", {"axis": 2}, X),
]:
    CASES.append(
        Case("needs no XShape", op=op, inputs={"X": X[:, None]}, attrs=attrs, outputs={"Out": out})
    )
