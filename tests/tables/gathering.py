import numpy as np

import paddle.fluid as fluid
from cases import Case, ragged, sample, tensor
from paddle.fluid import layers
from tables.shapes import CUBE, X, Y, int32, row

UPDATES = sample(3, 4, seed=2)
EYE = np.eye(4, dtype="float32")

CASES = [
    row(
        "gather repeats rows",
        lambda x, i: layers.gather(x, i, overwrite=False),
        X[[2, 0, 2]],
        x=X,
        i=[2, 0, 2],
    ),
    row(
        "gather takes a column of int32",
        lambda x, i: layers.gather(x, i),
        X[[1, 0]],
        x=X,
        i=int32([1], [0]),
    ),
    row(
        "index_select repeats slices of a middle axis",
        lambda x, i: layers.index_select(x, i, dim=1),
        CUBE[:, [2, 0, 2, 1]],
        x=CUBE,
        i=[2, 0, 2, 1],
    ),
    row(
        "index_select takes a negative axis and a column of int32",
        lambda x, i: layers.index_select(x, i, dim=-1),
        X[:, [1]],
        x=X,
        i=int32([1]),
    ),
    row(
        "gather_nd takes rows at coordinates",
        lambda x, i: layers.gather_nd(x, i),
        CUBE[[1, 0, 1], [2, 1, 2]][None],
        x=CUBE,
        i=[[[1, 2], [0, 1], [1, 2]]],
    ),
    row(
        "gather_nd takes single values",
        lambda x, i: layers.gather_nd(x, i),
        X[[2, 0], [3, 1]],
        x=X,
        i=int32([2, 3], [0, 1]),
    ),
    row(
        "scatter keeps the last update of a row",
        lambda x, i, new: layers.scatter(x, i, new),
        np.stack([UPDATES[1], X[1], UPDATES[2]]),
        x=X,
        i=[2, 0, 2],
        new=UPDATES,
    ),
    row(
        "scatter can sum the updates of a row",
        lambda x, i, new: layers.scatter(x, i, new, overwrite=False),
        np.stack([UPDATES[1], X[1], UPDATES[0] + UPDATES[2]]),
        x=X,
        i=int32(2, 0, 2),
        new=UPDATES,
    ),
    row(
        "scatter_nd_add adds to what is there",
        lambda x, i, new: layers.scatter_nd_add(x, i, new),
        [[1.0, 32.0], [8.0, 4.0]],
        x=[[1.0, 2.0], [3.0, 4.0]],
        i=[[0, 1], [1, 0], [0, 1]],
        new=[10.0, 5.0, 20.0],
    ),
    row(
        "scatter_nd starts from zeros",
        lambda i, new: layers.scatter_nd(i, new, [2, 4]),
        np.stack([0 * X[0], X.sum(0)]),
        i=[[1], [1], [1]],
        new=X,
    ),
    row(
        "multiplex picks a candidate for each row",
        lambda x, y, i: layers.multiplex([x, y], i),
        np.stack([Y[0], X[1], Y[2]]),
        x=X,
        y=Y,
        i=int32([1], [0], [1]),
    ),
    Case(
        "picks value by value",
        op="where",
        inputs={"Condition": X > 0, "X": X, "Y": Y},
        outputs={"Out": np.where(X > 0, X, Y)},
    ),
    row("where lists coordinates", lambda c: layers.where(c), np.argwhere(X > 0), c=X > 0),
    row(
        "one_hot replaces the last axis and keeps the LoD",
        lambda i: layers.one_hot(i, 4),
        ragged(EYE[[3, 0, 1]], [2, 1]),
        i=ragged([[3], [0], [1]], [2, 1]),
    ),
    row(
        "one_hot can give zeros for ids out of range",
        lambda i, depth: layers.one_hot(i, depth, allow_out_of_range=True),
        [[0.0, 0.0], [0.0, 1.0], [0.0, 0.0]],
        i=[[-1], [1], [2]],
        depth=int32(2),
    ),
    row(
        "fluid.one_hot adds an axis",
        lambda i: fluid.one_hot(i, 4),
        EYE[[[3], [0]],],
        i=tensor([[3], [0]], "int32"),
    ),
]
