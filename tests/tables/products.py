from functools import partial

import numpy as np

from cases import Case, ragged, sample
from paddle.fluid import layers

X, Y, WEIGHT = sample(3, 4), sample(3, 4, seed=1), sample(2, 4, 4)


def multiplies(x_shape, y_shape, subscripts, **options):
    x, y = sample(*x_shape), sample(*y_shape, seed=1)
    expected = np.atleast_1d(np.einsum(subscripts, x, y)) * options.get("alpha", 1)
    return Case(
        f"matmul{options or ''} of {x_shape} and {y_shape}",
        layer=partial(layers.matmul, **options),
        inputs={"x": x, "y": y},
        outputs={"out": expected},
    )


def cosines(x, y):
    lengths = np.linalg.norm(x, axis=1) * np.linalg.norm(y, axis=1)
    return ((x * y).sum(1) / lengths)[:, None]


CASES = [
    multiplies((4,), (4,), "i,i"),
    multiplies((3,), (1, 2), "i,kj->ij", transpose_x=True),
    multiplies((4,), (2, 4, 3), "i,bij->bj"),
    multiplies((2, 3, 4), (4,), "bij,j->bi"),
    multiplies((2, 3, 4), (5, 4), "bij,kj->bik", transpose_y=True),
    multiplies((2, 4, 3), (4, 5), "bji,jk->bik", transpose_x=True),
    multiplies((3, 4), (2, 4, 5), "ij,bjk->bik"),
    multiplies((2, 2, 3, 4), (2, 2, 5, 4), "abij,abkj->abik", transpose_y=True, alpha=0.5),
    Case(
        "keeps the LoD",
        op="matmul",
        inputs={"X": ragged(X, [2, 1]), "Y": WEIGHT[0]},
        outputs={"Out": ragged(X @ WEIGHT[0], [2, 1])},
    ),
    Case(
        "cos_sim pairs rows, or takes one row for all",
        layer=lambda x, y, one: [layers.cos_sim(x, y), layers.cos_sim(x, one)],
        inputs={"x": ragged(X, [2, 1]), "y": Y, "one": Y[:1]},
        outputs={"each": ragged(cosines(X, Y), [2, 1]), "all": ragged(cosines(X, Y[:1]), [2, 1])},
    ),
    Case(
        "has a matrix for each column",
        op="bilinear_tensor_product",
        inputs={"X": X, "Y": Y, "Weight": WEIGHT},
        outputs={"Out": np.stack([(X @ matrix * Y).sum(1) for matrix in WEIGHT], 1)},
    ),
    Case(
        "bilinear_tensor_product adds a bias and applies act",
        layer=partial(layers.bilinear_tensor_product, size=2, act="tanh"),
        inputs={"x": X[:2], "y": Y[:2, :3]},
        outputs={"out": [[-0.357883, -0.347054], [-0.258172, -0.664632]]},
    ),
    Case(
        "wraps round",
        op="conv_shift",
        inputs={"X": X, "Y": Y[:, :3]},
        outputs={"Out": sum(np.roll(X, 1 - tap, 1) * Y[:, [tap]] for tap in range(3))},
    ),
    Case(
        "takes a length below 1e-4 as 1e-4, so a row of zeros gives 0",
        op="cos_sim",
        inputs={"X": [[0.0, 0.0], [5e-5, 0.0]], "Y": [[1.0, 2.0], [1.0, 2.0]]},
        outputs={"Out": [[0.0], [0.223607]]},
        grads={
            "X": [[4472.136, 8944.272], [3354.102, 8944.272]],
            "Y": [[0.0, 0.0], [0.178885, -0.089443]],
        },
    ),
]
