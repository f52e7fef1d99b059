"""Click models, tree retrieval, text matching and fused operators. Literal values are 1.8.5's."""

import numpy as np

import paddle.fluid as fluid
from cases import Case, many, ragged, sample, tensor
from paddle.fluid import layers
from paddle.fluid.contrib import layers as contrib

A, B = sample(3, 4), sample(3, 4, seed=1)
COUNTS = sample(3, 3, low=0.5, high=4)
WORDS = ragged(sample(4, 2), [1, 3])
HEIGHTS, WIDTHS = ragged(sample(5, 1), [2, 0, 3]), ragged(sample(6, 1), [3, 2, 1])
IMAGES = ragged(sample(18, 1), [12, 0, 6])
SLOTS = np.array([[1, 2, 0, 3], [3, 5, 0, 1], [0, 4, 0, 2]], "float32")
STATISTICS = {"BatchSize": [2.0] * 4, "BatchSum": [2.0] * 4, "BatchSquareSum": [8.0] * 4}
TREE = [[0, 0, 0, 1, 2], [0, 1, 0, 3, 4], [7, 1, 0, 0, 0], [8, 2, 1, 0, 0], [0, 2, 1, 2, 0]]
TAGS = ragged([[1], [2], [3], [4], [2]], [2, 1, 2])


def floats(values, *shape):
    return np.array(values, "float32").reshape(shape)


def fixed(values):
    initializer = fluid.initializer.NumpyArrayInitializer(np.array(values, "int32"))
    return fluid.ParamAttr(initializer=initializer, trainable=False)


def sample_tree(x, **options):
    paths, nodes = fixed([[1, 3], [1, 4], [2, 0]]), fixed([[1], [2], [3], [4]])
    return contrib.tdm_sampler(x, [1, 1], [2, 2], 3, paths, nodes, **options)


CASES = [
    Case(
        "continuous_value_model gives the counts their sequence's row as a gradient",
        layer=layers.continuous_value_model,
        inputs={"input": ragged(COUNTS, [2, 1]), "cvm": [[5.0, 1.0], [3.0, 2.0]]},
        outputs={
            "out": ragged(
                floats(
                    [
                        1.3869,
                        -0.1037,
                        1.48743,
                        1.40735,
                        -0.3787,
                        2.71461,
                        0.83206,
                        0.17186,
                        3.79446,
                    ],
                    3,
                    3,
                ),
                [2, 1],
            )
        },
        no_grad=["cvm"],
        grads={"input": [[5.0, 1.0, 1.0], [5.0, 1.0, 1.0], [3.0, 2.0, 1.0]]},
    ),
    Case(
        "drops the counts",
        op="cvm",
        inputs={"X": COUNTS, "CVM": A[:, :2]},
        attrs={"use_cvm": False},
        outputs={"Y": COUNTS[:, 2:]},
        no_grad=["CVM"],
        grads={"X": np.hstack([A[:, :2], np.ones((3, 1), "float32")])},
    ),
    Case(
        "gives the statistics the batch's as gradients",
        op="data_norm",
        inputs={"X": A, **STATISTICS},
        attrs={"epsilon": 1e-3},
        outputs={"Y": (A - 1) / 2},
        grads={
            "BatchSize": [3.0] * 4,
            "BatchSum": A.sum(0),
            "BatchSquareSum": ((A - 1) ** 2).sum(0) + 3e-3,
        },
    ),
    Case(
        "skips absent slots, and scales and shifts the others",
        op="data_norm",
        inputs={"X": SLOTS, **STATISTICS, "scale_w": [4.0] * 4, "bias": [1.0] * 4},
        attrs={"epsilon": 1e-3, "slot_dim": 2, "enable_scale_and_shift": True},
        outputs={"Y": [[1.0, 3.0, 0.0, 0.0], [5.0, 9.0, 0.0, 0.0], [0.0] * 4]},
        grads={
            "X": [[2.0, 2.0, 0.0, 0.0]] * 2 + [[0.0] * 4],
            "BatchSize": [1.0, 1.0, 0.0, 0.0],
            "BatchSum": [2.0, 3.5, 0.0, 0.0],
            "BatchSquareSum": [2.002, 8.502, 0.0, 0.0],
        },
    ),
    Case(
        "passes a gradient to absent slots if it does not scale",
        op="data_norm",
        inputs={"X": SLOTS, **STATISTICS},
        attrs={"epsilon": 0.0, "slot_dim": 2},
        outputs={"Y": [[0.0, 0.5, 0.0, 0.0], [1.0, 2.0, 0.0, 0.0], [0.0] * 4]},
        grads={
            "X": [[0.5] * 4] * 3,
            "BatchSize": [1.0, 1.0, 0.0, 0.0],
            "BatchSum": [2.0, 3.5, 0.0, 0.0],
            "BatchSquareSum": [2.0, 8.5, 0.0, 0.0],
        },
    ),
    Case(
        "filter_by_instag keeps the sequences that have a wanted tag",
        layer=lambda x, tags, wanted: layers.filter_by_instag(x, tags, wanted, True),
        inputs={"x": ragged(sample(4, 2), [1, 1, 2]), "tags": TAGS, "wanted": [2, 9]},
        outputs={
            "out": ragged(sample(4, 2)[[0, 2, 3]], [1, 2]),
            "weight": ragged([[1.0], [1.0]], [1, 1]),
        },
    ),
    Case(
        "filter_by_instag gives one row of weight 0 if nothing is left",
        layer=lambda x, tags, wanted: layers.filter_by_instag(x, tags, wanted, False, 7),
        inputs={"x": A, "tags": TAGS, "wanted": [9]},
        outputs={"out": ragged([[7.0] * 4], [1]), "weight": ragged([[0.0]], [1])},
        zero_grad=True,
    ),
    Case(
        "is XXH64 over stripes, lanes and a last word",
        op="hash",
        inputs={"X": ragged(np.arange(38).reshape(2, 19) - 5, [2], "int32")},
        attrs={"num_hash": 2, "mod_by": 10007},
        outputs={"Out": ragged([[[392], [812]], [[4550], [1617]]], [2], "int32")},
    ),
    Case(
        "takes a size beyond 32 bits",
        op="hash",
        inputs={"X": [[1, 2], [2**40, -3]]},
        attrs={"mod_by": 2**40 + 1},
        outputs={"Out": [[[1014663527581]], [[981347284880]]]},
    ),
    Case(
        "partial_concat and partial_sum take the same columns of each input",
        layer=lambda x: [contrib.partial_concat(x, -3, 2), contrib.partial_sum(x, 1)],
        inputs={"x": many(ragged(A, [1, 2]), B)},
        outputs={
            "joined": ragged(np.hstack([A[:, 1:3], B[:, 1:3]]), [1, 2]),
            "added": ragged((A + B)[:, 1:], [1, 2]),
        },
    ),
    Case(
        "ctr_metric_bundle sums errors and scores",
        layer=lambda x, y: contrib.ctr_metric_bundle(x.astype("float32") / 4, y.astype("float32")),
        inputs={"x": [[1], [2]], "y": [[0], [1]]},
        outputs=dict(zip("abcdef", [[0.3125], [0.75], [0.75], [1.184636], [1.0], [2.0]])),
    ),
    Case(
        "tdm_child gives zeros for node 0 and for leaves",
        layer=lambda x: contrib.tdm_child(x, 5, 2, fixed(TREE)),
        inputs={"x": [[0, 1], [2, 4]]},
        outputs={
            "children": tensor([[[0, 0], [3, 4]], [[0, 0], [2, 0]]], "int32"),
            "is_item": tensor([[[0, 0], [1, 0]], [[0, 0], [1, 0]]], "int32"),
        },
    ),
    Case(
        "tdm_sampler draws other nodes of each layer, and masks those below a leaf",
        layer=lambda x: sample_tree(x, output_list=False, dtype="int64"),
        inputs={"x": [[0], [1], [2]]},
        outputs={
            "nodes": np.reshape([1, 2, 3, 4, 1, 2, 4, 3, 2, 1, 0, 0], (3, 4)),
            "labels": np.reshape([1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 0, 0], (3, 4)),
            "mask": np.reshape([1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0], (3, 4)),
        },
    ),
    Case(
        "tdm_sampler lists the negatives by layer",
        layer=lambda x: sample_tree(x, output_positive=False, seed=3)[0],
        inputs={"x": [[1], [2]]},
        outputs={
            "first": tensor([[[2]], [[1]]], "int32"),
            "second": tensor([[[3]], [[0]]], "int32"),
        },
    ),
    Case(
        "tree_conv has a bias for each node",
        layer=lambda nodes, edges: contrib.tree_conv(nodes, edges, 2),
        inputs={"nodes": sample(1, 3, 2), "edges": tensor([[[1, 2], [1, 3]]], "int32")},
        outputs={
            "out": floats([-0.46158, -0.28465, 0.36132, -0.49452, 0.21511, 0.46351], 1, 3, 2, 1)
        },
    ),
    Case(
        "match_matrix_tensor gives an image for each pair",
        layer=lambda x, y: contrib.match_matrix_tensor(x, y, 2, "tanh", dtype=x.dtype)[0],
        inputs={"x": WORDS, "y": ragged(sample(3, 2), [2, 1])},
        outputs={
            "out": ragged(
                floats(
                    [
                        0.37048,
                        0.28199,
                        -0.22133,
                        -0.16579,
                        -0.52805,
                        -0.0372,
                        -0.25269,
                        0.18706,
                        -0.02596,
                        0.05566,
                    ],
                    10,
                    1,
                ),
                [4, 6],
            )
        },
    ),
    Case(
        "var_conv_2d centers even windows, and rounds sizes up",
        layer=lambda x, row, col: contrib.var_conv_2d(
            x, row, col, 2, 2, [2, 3], [1, 2], dtype=x.dtype
        ),
        inputs={"x": IMAGES, "row": HEIGHTS, "col": WIDTHS},
        outputs={
            "out": ragged(
                floats(
                    [
                        -0.28469,
                        -0.19548,
                        0.33599,
                        -0.26147,
                        0.48405,
                        -0.02662,
                        -0.60298,
                        0.07686,
                        0.45665,
                        0.45862,
                        -0.61072,
                        -0.20069,
                        -0.02519,
                        0.42408,
                    ],
                    14,
                    1,
                ),
                [8, 0, 6],
            )
        },
        no_grad=["row", "col"],
    ),
    Case(
        "sequence_topk_avg_pooling divides by k even if a row is shorter",
        layer=lambda x, row, col: contrib.sequence_topk_avg_pooling(x, row, col, [2, 4], 2),
        inputs={"x": IMAGES, "row": HEIGHTS, "col": WIDTHS},
        outputs={
            "out": ragged(
                floats(
                    [
                        0.1945,
                        -0.13183,
                        0.05905,
                        -0.11997,
                        0.62358,
                        0.33002,
                        -0.43669,
                        -0.37688,
                        -0.47538,
                        -0.23769,
                        0.12298,
                        0.06149,
                        -0.4866,
                        -0.2433,
                        0.07961,
                        0.0398,
                        0.4249,
                        0.21245,
                        -0.45161,
                        -0.22581,
                    ],
                    5,
                    4,
                ),
                [2, 0, 3],
            )
        },
        no_grad=["row", "col"],
    ),
    Case(
        "fused_elemwise_activation takes the outer function first",
        layer=lambda x, y: [
            contrib.fused_elemwise_activation(x, y, "relu,elementwise_add", axis=0),
            contrib.fused_elemwise_activation(x, y, ["elementwise_add", "scale"], 0, 3.0),
            contrib.fused_elemwise_activation(x, y, "elementwise_mul,tanh", axis=0),
        ],
        inputs={"x": A, "y": B[:, 0]},
        outputs={
            "relu": np.maximum(A + B[:, :1], 0),
            "scale": A + 3 * B[:, :1],
            "tanh": A * np.tanh(B[:, :1]),
        },
    ),
    Case(
        "fused_embedding_seq_pool sums each column of ids, without the padding",
        layer=lambda ids: contrib.fused_embedding_seq_pool(ids, [4, 2], padding_idx=-1),
        inputs={"ids": ragged([[[0], [1]], [[3], [1]], [[2], [3]]], [2, 1])},
        outputs={
            "out": floats([0.35295, 0.38915, 0.85499, 0.43543, -0.42256, -0.23075, 0.0, 0.0], 2, 4)
        },
    ),
    Case(
        "adds the bias to each window",
        op="fusion_seqconv_eltadd_relu",
        inputs={"X": WORDS, "Filter": sample(6, 2), "Bias": [[0.5, 0.25]]},
        attrs={"contextLength": 3, "contextStart": -1},
        outputs={
            "Out": ragged(
                floats([0.74743, 0.0, 0.0, 1.08331, 0.0, 1.14279, 0.0, 0.0], 4, 2), [1, 3]
            )
        },
    ),
    Case(
        "projects its input",
        op="fusion_gru",
        inputs={
            "X": WORDS,
            "H0": sample(2, 2),
            "WeightX": sample(2, 6),
            "WeightH": sample(2, 6, seed=1),
            "Bias": sample(1, 6),
        },
        attrs={"is_reverse": True},
        outputs={
            "Hidden": ragged(
                floats(
                    [0.09435, -0.72326, 0.59772, 0.46708, 0.2719, 0.58029, 0.25371, 0.7146], 4, 2
                ),
                [1, 3],
            )
        },
    ),
    Case(
        "projects its input, and tells its activations apart",
        op="fusion_lstm",
        inputs={
            "X": WORDS,
            "WeightX": sample(2, 8),
            "WeightH": sample(2, 8, seed=1),
            "Bias": sample(1, 14),
        },
        attrs={"cell_activation": "identity", "candidate_activation": "sigmoid"},
        outputs={
            "Hidden": ragged(
                floats(
                    [0.07696, 0.08548, 0.35173, 0.0773, 0.26375, 0.15776, 0.33852, 0.13492], 4, 2
                ),
                [1, 3],
            ),
            "Cell": ragged(
                floats(
                    [0.22132, 0.12448, 0.51115, 0.26498, 0.43794, 0.21464, 0.5042, 0.23089], 4, 2
                ),
                [1, 3],
            ),
        },
        detached=["Cell"],
    ),
    Case(
        "attends to its own sequence",
        op="attention_lstm",
        inputs={
            "X": WORDS,
            "C0": sample(2, 2),
            "AttentionWeight": sample(4, 1, low=0),
            "AttentionScalar": [[3.0]],
            "LSTMWeight": sample(4, 8),
            "LSTMBias": sample(1, 8),
        },
        attrs={"cell_activation": "sigmoid"},
        outputs={
            "Hidden": ragged(
                floats(
                    [0.22374, 0.21607, 0.0791, 0.49038, 0.08526, 0.43256, 0.08412, 0.44427], 4, 2
                ),
                [1, 3],
            ),
            "Cell": ragged(
                floats(
                    [0.05876, -0.72875, -0.30478, 0.69675, -0.28252, 0.76385, -0.28794, 0.79147],
                    4,
                    2,
                ),
                [1, 3],
            ),
        },
        no_grad=True,
    ),
]
