from functools import partial

import numpy as np

from cases import Case, ragged, sample, tensor
from image_formulas import interpolate, last
from paddle.fluid import layers

X, VOLUMES = sample(2, 8, 3, 4), sample(1, 2, 2, 3, 4)


def corners(size, count):
    return np.linspace(0, size - 1, count)


def origin(size, count):
    return np.arange(count) * size / count


def edges(size, count):
    return (np.arange(count) + 0.5) * size / count - 0.5


def resized(x, places, *sizes):
    return interpolate(x, *map(places, x.shape[2:], sizes))


def row(behaviour, layer, x, out, **options):
    behaviour = f"{layer.__name__} {behaviour}"
    return Case(behaviour, layer=lambda x: layer(x, **options), inputs={"x": x}, outputs={"y": out})


def shifted(clips):
    out = clips.copy()
    out[:, :, :4] = 0
    out[:, 1:, :2], out[:, :-1, 2:4] = clips[:, :-1, :2], clips[:, 1:, 2:4]
    return out


bilinear, nearest = layers.resize_bilinear, layers.resize_nearest
ORIGIN, EDGES = {"align_corners": False}, {"align_corners": False, "align_mode": 0}
LARGER, FRAMES = resized(X, corners, 6, 8), sample(6, 8, 1, 2)

CASES = [
    row("drops the LoD", layers.image_resize, ragged(X, [2]), LARGER, scale=2),
    row("from the origin", bilinear, X, resized(X, origin, 7, 3), out_shape=[7, 3], **ORIGIN),
    row("edge on edge", bilinear, X, resized(X, edges, 7, 3), out_shape=[7, 3], **EDGES),
    row("to one pixel takes the first", bilinear, X, X[..., :1, :1], out_shape=[1, 1], **EDGES),
    row(
        "with channels last rounds a scaled size down",
        bilinear,
        last(X),
        last(resized(X, origin, 4, 6)),
        scale=1.5,
        data_format="NHWC",
        **ORIGIN,
    ),
    row(
        "cuts the fractions off bytes",
        bilinear,
        tensor([[[[0, 255]]]], "uint8"),
        tensor([[[[0, 127, 255]]]], "uint8"),
        out_shape=[1, 3],
    ),
    row("rounds halves up", nearest, X, X[:, :, [0, 1, 1, 2, 2]][..., [0, 2, 3]], out_shape=[5, 3]),
    row("rounds down", nearest, X, X[:, :, [0, 1]][..., [0, 1, 2]], out_shape=[2, 3], **ORIGIN),
    row("", layers.resize_trilinear, VOLUMES, resized(VOLUMES, corners, 4, 6, 8), scale=2),
    row(
        "with channels last",
        layers.resize_trilinear,
        last(VOLUMES),
        last(resized(VOLUMES, origin, 3, 2, 5)),
        out_shape=[3, 2, 5],
        data_format="NDHWC",
        **ORIGIN,
    ),
    row(
        "rounds the long side",
        layers.image_resize_short,
        X,
        resized(X, corners, 5, 7),
        out_short_len=5,
    ),
    Case(
        "resize_bilinear to a shape in a tensor",
        layer=bilinear,
        inputs={"input": ragged(X, [2]), "out_shape": tensor([6, 8], "int32")},
        outputs={"out": ragged(LARGER, [2])},
    ),
    Case(
        "resize_bilinear to one size in a tensor",
        layer=lambda x, width: bilinear(x, [6, width]),
        inputs={"x": X, "width": tensor([8], "int32")},
        outputs={"out": LARGER},
    ),
    Case(
        "resize_bilinear by a scale in a tensor",
        layer=lambda x: bilinear(x, scale=layers.fill_constant([1], "float32", 2.0)),
        inputs={"x": X},
        outputs={"out": LARGER},
    ),
    row("", layers.maxout, X, X.reshape(2, 4, 2, 3, 4).max(2), groups=2),
    row("over the last axis", layers.maxout, X, X.reshape(2, 8, 3, 2, 2).max(4), groups=2, axis=-1),
    Case(
        "maxout gives the gradient to the first of equals",
        layer=partial(layers.maxout, groups=2),
        inputs={"x": [[[[3.0]], [[3.0]]]]},
        outputs={"out": [[[[3.0]]]]},
        grads={"x": [[[[1.0]], [[0.0]]]]},
    ),
    row(
        "",
        layers.pixel_shuffle,
        X,
        X.reshape(2, 2, 2, 2, 3, 4).transpose(0, 1, 4, 2, 5, 3).reshape(2, 2, 6, 8),
        upscale_factor=2,
    ),
    row(
        "stays within a clip",
        layers.temporal_shift,
        FRAMES,
        shifted(FRAMES.reshape(2, 3, 8, 1, 2)).reshape(FRAMES.shape),
        seg_num=3,
    ),
]
