import numpy as np

import paddle.fluid as fluid
from cases import Case, ragged, sample
from paddle.fluid import initializer as init
from paddle.fluid import layers
from tables.shapes import ROWS, X, int32, row


def as_weight(initializer, *shape):
    """A parameter that keeps its first values, since the tables overwrite trainable ones."""
    attr = fluid.ParamAttr(initializer=initializer, trainable=False)
    return layers.assign(layers.create_parameter(list(shape), "float32", attr=attr))


CASES = [
    row("ones fills", lambda: layers.ones([1, 2], "int32"), int32([1, 1])),
    row("zeros fills", lambda: layers.zeros([2], "float64"), np.zeros(2)),
    row(
        "zeros_like keeps the LoD",
        lambda x: layers.zeros_like(x),
        ragged(0 * X, [1, 2]),
        x=ROWS,
        no_grad=True,
    ),
    row("ones_like keeps the dtype", lambda x: layers.ones_like(x), [1, 1], x=[5, 6]),
    row(
        "fill_constant_batch_size_like counts sequences",
        lambda x: layers.fill_constant_batch_size_like(x, [-1, 1], "int64", 2**40 + 1),
        [[2**40 + 1]] * 2,
        x=ROWS,
    ),
    row(
        "fill_constant_batch_size_like moves a size between axes",
        lambda x: layers.fill_constant_batch_size_like(x, [1, -1], "float32", 0.5, 1, 1),
        [[0.5] * 4],
        x=ROWS,
        no_grad=True,
    ),
    row("range counts down", lambda: layers.range(5, -2, -3, "int64"), [5, 2, -1]),
    row(
        "range casts a variable",
        lambda end: layers.range(0.5, end, 0.75, "float32"),
        [0.5, 1.25],
        end=[2],
    ),
    row("arange steps by 1 in float32", lambda: layers.arange(1, 4), np.float32([1, 2, 3])),
    row("arange takes a dtype", lambda: layers.arange(0, 5, 2, "int64"), [0, 2, 4]),
    row("arange has the dtype of a variable", lambda end: layers.arange(0, end), [0, 1], end=[2]),
    row("diag takes an array", lambda: layers.diag(X[0]), np.diag(X[0])),
    Case(
        "converts its values",
        op="fill",
        inputs={},
        attrs={"value": [1.0, 2.0], "shape": [2, 1], "dtype": 3},
        outputs={"Out": [[1], [2]]},
    ),
    # With a seed, the expected values are those that 1.8.5 draws.
    row(
        "seeded uniform_random",
        lambda: layers.uniform_random([4], max=3.0, seed=123456),
        [2.100144, 2.064166, 1.348968, 2.04729],
    ),
    row(
        "seeded uniform_random, negative seed",
        lambda: layers.uniform_random([3], seed=-7),
        [0.999775, 0.149675, 0.986474],
    ),
    row(
        "seeded gaussian_random",
        lambda: layers.gaussian_random([5], 1.0, 2.0, seed=90),
        [0.322891, -0.004478, 3.114757, -0.003304, 2.255872],
    ),
    row(
        "seeded gaussian_random in float64",
        lambda: layers.gaussian_random([3], seed=90, dtype="float64"),
        np.array([-1.236587, 0.74161, -0.127689]),
    ),
    row(
        "seeded uniform_random_batch_size_like",
        lambda x: layers.uniform_random_batch_size_like(x, [-1, 1], seed=999),
        [[-0.955089], [0.894833], [0.502505]],
        x=ROWS,
        no_grad=True,
    ),
    row(
        "seeded gaussian_random_batch_size_like",
        lambda x: layers.gaussian_random_batch_size_like(x, [1, -1], 1, 1, seed=999),
        [[0.836976, 0.957329, 5.3e-05, 0.315042]],
        x=X,
        no_grad=True,
    ),
    row(
        "seeded TruncatedNormal",
        lambda: as_weight(init.TruncatedNormal(1.0, 0.5, 77), 4),
        [0.014854, 1.056945, 0.756405, 1.188695],
    ),
    row(
        "seeded Xavier",
        lambda: as_weight(init.Xavier(seed=77), 1, 3),
        [[-1.220505, 0.116347, -0.479731]],
    ),
    row(
        "seeded MSRA",
        lambda: as_weight(init.MSRA(False, seed=77), 3, 1),
        [[0.842566], [-1.071057], [1.915076]],
    ),
    row(
        "seeded Uniform with a diagonal",
        lambda: as_weight(init.Uniform(0.0, 1.0, 77, 2, 2, 9.0), 2, 2),
        [[9.0, 0.547499], [0.304151, 9.0]],
    ),
    row(
        "seeded dropout scales up in training",
        lambda x: layers.dropout(x, 0.5, seed=77, dropout_implementation="upscale_in_train"),
        [[0.0, 2.0, 0.0, 2.0], [2.0, 2.0, 2.0, 2.0]],
        x=np.ones((2, 4), "float32"),
    ),
    row(
        "dropout scales down in testing",
        lambda x: layers.dropout(x, 0.25, is_test=True),
        ragged(0.75 * X, [1, 2]),
        x=ROWS,
    ),
    row(
        "dropout can do nothing in testing",
        lambda x: layers.dropout(x, 0.25, True, dropout_implementation="upscale_in_train"),
        X,
        x=X,
    ),
    Case(
        "dropout can drop everything",
        layer=lambda x: layers.dropout(x, 1.0, dropout_implementation="upscale_in_train"),
        inputs={"x": X},
        outputs={"out": 0 * X},
        zero_grad=True,
    ),
    Case(
        "draws from a seed",
        op="truncated_gaussian_random",
        inputs={},
        attrs={"shape": [2], "mean": 1.0, "std": 0.5, "seed": 77},
        outputs={"Out": [0.014854, 1.056945]},
    ),
    Case(
        "draws from a seed",
        op="sampling_id",
        inputs={"X": np.tile(np.float32([0.2, 0.3, 0.5]), [6, 1])},
        attrs={"seed": 77},
        outputs={"Out": [0, 2, 1, 2, 2, 2]},
    ),
    Case(
        "random_crop cuts the last axes",
        layer=lambda x: layers.random_crop(x, [2, 3], seed=1),
        inputs={"x": sample(5, 3, 4)},
        outputs={"out": sample(5, 2, 3)},
        random=True,
        no_grad=True,
    ),
    Case(
        "gives rows, their places and a seed",
        op="shuffle_batch",
        inputs={"X": X, "Seed": [3]},
        outputs={"Out": X, "ShuffleIdx": [0, 1, 2], "SeedOut": [0]},
        random=True,
    ),
]
