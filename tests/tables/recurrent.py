import paddle.fluid as fluid
from cases import Case, ragged, sample
from paddle.fluid import layers

LENGTHS = [2, 0, 1]
SCORES = sample(3, 3) * 3


def crf(scores, tags, length=None):
    cost = layers.linear_chain_crf(scores, tags, "moves", length)
    moves = fluid.ParamAttr("moves")
    return [cost, *(layers.crf_decoding(scores, moves, label, length) for label in (None, tags))]


def apart(hidden, cell):
    """Finite differences would see a path through the cell, which passes no gradient."""
    return [hidden, layers.cast(cell * 1000, "int64")]


CASES = [
    Case(
        "dynamic_gru passes over an empty sequence",
        layer=lambda x: layers.dynamic_gru(x, 2),
        inputs={"x": ragged(sample(3, 6), LENGTHS)},
        outputs={
            "hidden": ragged(
                [[0.51044, -0.078584], [-0.05164, -0.490218], [-0.116517, 0.201125]], [2, 0, 1]
            )
        },
    ),
    Case(
        "dynamic_gru runs backwards from an initial state, in origin mode",
        layer=lambda x, h: layers.dynamic_gru(x, 2, is_reverse=True, h_0=h, origin_mode=True),
        inputs={"x": ragged(sample(3, 6), LENGTHS), "h": sample(3, 2)},
        outputs={
            "hidden": ragged(
                [[0.709702, 0.038832], [0.700285, 0.401491], [0.052886, 0.720757]], [2, 0, 1]
            )
        },
    ),
    Case(
        "dynamic_gru takes other activations, and no bias",
        layer=lambda x: layers.dynamic_gru(x, 2, None, False, False, "tanh", "relu"),
        inputs={"x": ragged(sample(3, 6), [3])},
        outputs={
            "hidden": ragged(
                [[0.247841, -0.10859], [0.059648, -0.099688], [0.027972, -0.633591]], [3]
            )
        },
    ),
    Case(
        "dynamic_lstm has peepholes by default",
        layer=lambda x: apart(*layers.dynamic_lstm(x, 8, dtype=x.dtype)),
        inputs={"x": ragged(sample(3, 8), LENGTHS)},
        outputs={
            "hidden": ragged(
                [[-0.358916, 0.036355], [-0.332114, -0.042527], [-0.076798, -0.103567]], [2, 0, 1]
            ),
            "cell": ragged([[-556, 58], [-466, -80], [-189, -278]], [2, 0, 1]),
        },
    ),
    Case(
        "dynamic_lstm runs backwards from initial states",
        layer=lambda x, h, c: apart(
            *layers.dynamic_lstm(x, 8, h, c, use_peepholes=False, is_reverse=True, dtype=x.dtype)
        ),
        inputs={"x": ragged(sample(3, 8), LENGTHS), "h": sample(3, 2), "c": sample(3, 2, seed=1)},
        outputs={
            "hidden": ragged(
                [[-0.188767, 0.071792], [-0.09971, 0.13312], [0.099763, -0.059648]], [2, 0, 1]
            ),
            "cell": ragged([[-360, 101], [-150, 175], [384, -108]], [2, 0, 1]),
        },
    ),
    Case(
        "a CRF scores and decodes sequences",
        layer=crf,
        inputs={"scores": ragged(SCORES, LENGTHS), "tags": ragged([[0], [2], [1]], LENGTHS)},
        outputs={
            "cost": [[1.667222], [0.0], [2.969443]],
            "path": ragged([[0], [0], [2]], [2, 0, 1]),
            "right": ragged([[1], [0], [0]], [2, 0, 1]),
        },
    ),
    Case(
        "a CRF scores and decodes a padded batch",
        layer=crf,
        inputs={"scores": sample(2, 2, 3), "tags": [[0, 2], [1, 0]], "length": [[2], [1]]},
        outputs={
            "cost": [[3.567573], [1.118644]],
            "path": [[1, 1], [2, 0]],
            "right": [[0, 0], [0, 0]],
        },
    ),
]
