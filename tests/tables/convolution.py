from functools import partial

import numpy as np

from cases import Case, ragged, sample
from image_formulas import convolve, last, parameter, per_channel, spread
from paddle.fluid import layers

IMAGES, VOLUMES = sample(2, 4, 6, 7), sample(2, 2, 4, 5, 3)
NONE, ONE = (0, 0), (1, 1)


def row(behaviour, kind, window, pads, filters=6, op=None, lengths=None, **options):
    """`pads` is the padding that the options should come to, or what is cut off a transpose."""
    axes, groups = len(window), options.get("groups", 1)
    x = IMAGES if axes == 2 else VOLUMES
    channels, name = x.shape[1], f"{op or kind}_0"
    strides, dilations = (options.get(key, [1] * axes) for key in ("stride", "dilation"))
    if options.get("padding") == "SAME":
        dilations = [1] * axes
    if kind.endswith("transpose"):
        weight = parameter(f"{name}.w_0", channels, filters // groups, *window)
        out = spread(x, weight, strides, pads, dilations, groups)
    else:
        weight = parameter(f"{name}.w_0", filters, channels // groups, *window)
        out = convolve(x, weight, strides, pads, dilations, groups)
    if options.get("bias_attr") is not False:
        out = out + per_channel(parameter(f"{name}.b_0", filters), x.ndim)
    if options.get("data_format", "").endswith("C"):
        x, out = last(x), last(out)
    if lengths:
        x, out = ragged(x, lengths), ragged(out, lengths)
    options = {"filter_size": window, **options}
    layer = partial(getattr(layers, kind), num_filters=filters, **options)
    return Case(f"{kind} {behaviour}", layer=layer, inputs={"input": x}, outputs={"out": out})


def conv(behaviour, pads, window=(3, 2), **options):
    return row(behaviour, f"conv{len(window)}d", window, pads, **options)


def transpose(behaviour, cuts, window=(3, 2), **options):
    return row(behaviour, f"conv{len(window)}d_transpose", window, cuts, **options)


DEPTHWISE = {"groups": 4, "use_cudnn": False}
CASES = [
    Case(
        "mixes the left, right and top filters by a node's place, and pads with zeros",
        op="tree_conv",
        inputs={
            "NodesVector": [[[1.0], [10.0], [100.0], [7.0]]],
            "EdgeSet": np.int32([[[1, 2], [1, 3], [0, 0]]]),
            "Filter": np.eye(3, dtype="float32").reshape(1, 3, 3, 1),
        },
        outputs={
            "Out": np.float32([[50, 30, 56], [0, 0, 10], [0, 0, 100], [0, 0, 0]])[None, :, :, None]
        },
    ),
    conv("keeps the LoD", [NONE, NONE], lengths=[2]),
    conv("with strides", [ONE, (2, 2)], padding=[1, 2], stride=[2, 3], bias_attr=False),
    conv("with dilation and groups", [ONE, ONE], padding=1, dilation=[2, 3], groups=2),
    conv("pads each end", [(0, 2), (1, 0)], padding=[0, 2, 1, 0]),
    conv("SAME pads the end more", [(0, 1), (0, 1)], padding="SAME", stride=[2, 2]),
    conv("SAME drops the dilation", [ONE, (0, 1)], padding="SAME", dilation=[2, 2]),
    conv("VALID", [NONE, NONE], padding="valid", stride=[2, 2]),
    conv(
        "with channels last takes a pair for each axis",
        [(1, 0), (0, 2)],
        padding=[[0, 0], [1, 0], [0, 2], [0, 0]],
        data_format="NHWC",
    ),
    conv("is named depthwise", [NONE, NONE], filters=8, op="depthwise_conv2d", **DEPTHWISE),
    conv("with strides", [ONE] * 3, (2, 3, 2), padding=1, stride=[2, 1, 2], groups=2),
    conv(
        "with channels last pads each end",
        [(0, 1), (2, 0), ONE],
        (2, 3, 2),
        padding=[0, 1, 2, 0, 1, 1],
        data_format="NDHWC",
    ),
    transpose("cuts off the padding", [ONE, NONE], padding=[1, 0], stride=[2, 3]),
    transpose("with dilation and groups", [NONE, NONE], dilation=[2, 3], groups=2),
    transpose("cuts each end", [(0, 2), (2, 0)], padding=[0, 2, 2, 0], stride=[2, 2]),
    transpose("SAME", [(0, 1), (0, 1)], padding="SAME", stride=[2, 2]),
    transpose(
        "grows to output_size",
        [(1, 0), (0, -1)],
        padding=[1, 0],
        stride=[2, 2],
        output_size=[12, 15],
    ),
    transpose("finds its filter size", [ONE, ONE], filter_size=None, padding=1, output_size=[6, 6]),
    transpose("with channels last", [NONE, NONE], stride=[2, 2], data_format="NHWC"),
    transpose(
        "is named depthwise", [NONE, NONE], filters=4, op="depthwise_conv2d_transpose", **DEPTHWISE
    ),
    transpose("with strides", [ONE] * 3, (2, 3, 2), padding=1, stride=[2, 1, 2]),
    transpose("with channels last", [NONE] * 3, (2, 1, 2), data_format="NDHWC"),
]
