import numpy as np

from cases import Case, ragged, sample
from paddle.fluid import nets

X, IMAGES = sample(4, 2), sample(2, 1, 4, 4)
QUERIES, KEYS, VALUES = sample(1, 2, 4), sample(1, 3, 4), sample(1, 3, 2)
POWERS = np.exp(QUERIES @ KEYS.transpose(0, 2, 1) / 2)

CASES = [
    Case(
        "glu",
        layer=lambda x: nets.glu(x, dim=0),
        inputs={"x": X},
        outputs={"out": X[:2] / (1 + np.exp(-X[2:]))},
    ),
    Case(
        "attention with one head has no weights",
        layer=nets.scaled_dot_product_attention,
        inputs={"queries": QUERIES, "keys": KEYS, "values": VALUES},
        outputs={"out": POWERS / POWERS.sum(2, keepdims=True) @ VALUES},
    ),
    Case(
        "attention with two heads",
        layer=lambda q, k, v: nets.scaled_dot_product_attention(q, k, v, num_heads=2),
        inputs={"q": QUERIES, "k": KEYS, "v": VALUES},
        outputs={"out": [[[-0.270249, -0.203274], [-0.281324, -0.21077]]]},
        zero_grad=["fc_1.b_0"],
    ),
    Case(
        "sequence_conv_pool",
        layer=lambda x: nets.sequence_conv_pool(x, 2, 3),
        inputs={"x": ragged(X, [3, 1])},
        outputs={"out": [[0.624691, 0.561137], [0.564789, 0.459127]]},
    ),
    Case(
        "simple_img_conv_pool",
        layer=lambda x: nets.simple_img_conv_pool(x, 1, 3, 2, 2, conv_padding=1, act="tanh"),
        inputs={"x": IMAGES},
        outputs={
            "out": [
                [[[0.755281, -0.472442], [-0.164883, 0.231081]]],
                [[[0.304664, 0.141864], [-0.555174, 0.239718]]],
            ]
        },
    ),
    Case(
        "img_conv_group takes an option for each convolution, or one for all",
        layer=lambda x: nets.img_conv_group(
            x, [2, 1], 2, [1, 0], conv_act="tanh", conv_with_batchnorm=[True, False]
        ),
        inputs={"x": IMAGES},
        outputs={"out": [[[[0.311995]]], [[[-0.098657]]]]},
        zero_grad=["conv2d_0.b_0"],
    ),
]
