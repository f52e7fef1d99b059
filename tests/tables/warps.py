"""Layers that move an image's values, sample it, or compare its channels."""

import itertools

import numpy as np

from cases import Case, many, sample, tensor
from paddle.fluid import layers

X, Y, THETA = sample(2, 8, 4, 6), sample(2, 3, 4, 6), sample(2, 2, 3)
GRID = sample(2, 4, 6, 2, low=-1.3, high=1.3)


def row(behaviour, layer, out, no_grad=(), **inputs):
    return Case(behaviour, layer=layer, inputs=inputs, outputs={"out": out}, no_grad=no_grad)


def affine(height, width):
    x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
    return np.einsum("nij,jhw->nhwi", THETA, np.stack([x, y, x * 0 + 1])).astype("float32")


def sampled():
    down, across = (
        np.maximum(1 - abs((GRID[..., axis, None] + 1) / 2 * (size - 1) - np.arange(size)), 0)
        for axis, size in ((1, 4), (0, 6))
    )
    return np.einsum("ncyx,nhwy,nhwx->nchw", Y, down, across).astype("float32")


def cubic(x, sizes, corners):
    matrices = []
    for size, count in zip(x.shape[2:], sizes):
        edges = (np.arange(count) + 0.5) * size / count - 0.5
        matrix = np.zeros((count, size))
        for i, place in enumerate(np.linspace(0, size - 1, count) if corners else edges):
            for pixel in range(int(np.floor(place)) - 1, int(np.floor(place)) + 3):
                d = abs(place - pixel)
                terms = [1.25, -2.25, 0, 1] if d <= 1 else [-0.75, 3.75, -6, 3]
                matrix[i, min(max(pixel, 0), size - 1)] += np.polyval(terms, d)
        matrices.append(matrix)
    return np.einsum("ncyx,hy,wx->nchw", x, *matrices).astype("float32")


def reorganized():
    out = np.zeros((2, 2, 8, 12), "float32")
    for channel in range(8):
        out[:, channel % 2, channel // 4 :: 2, channel // 2 % 2 :: 2] = X[:, channel]
    return out.reshape(2, 32, 2, 3)


def windows():
    padded = np.pad(Y, [(0, 0), (0, 0), (1, 2), (0, 1)], "constant")
    places = itertools.product(range(0, 6, 2), range(3))
    return np.stack([padded[:, :, i : i + 2, j : j + 5 : 2].reshape(2, -1) for i, j in places], 2)


def focus(axis, indexes):
    out = np.zeros_like(Y)
    for image, index in itertools.product(range(2), indexes):
        matrix = Y[image].take(index, axis - 1)
        for _ in range(min(matrix.shape)):
            i, j = np.unravel_index(matrix.argmax(), matrix.shape)
            np.moveaxis(out[image], axis - 1, 0)[:, i, j] = 1
            matrix[i], matrix[:, j] = -9, -9
    return out


def activated_norm(act):
    scale, bias = np.float32([0.5, 2, -1]), np.float32([0.1, -0.2, 0.3])
    mean, variance = Y.mean((0, 2, 3)), Y.var((0, 2, 3))
    y = ((Y.T.swapaxes(2, 3) - mean) / np.sqrt(variance + 1e-5) * scale + bias).swapaxes(2, 3).T
    negative = {"identity": y, "leaky_relu": 0.3 * y, "elu": 0.3 * np.expm1(y)}[act]
    zeros = np.zeros(3, "float32")
    return Case(
        "standardizes, and then applies " + act,
        op="inplace_abn",
        inputs={"X": Y, "Scale": scale, "Bias": bias, "Mean": zeros, "Variance": zeros + 1},
        attrs={"activation": act, "alpha": 0.3},
        outputs={
            "Y": np.where(y > 0, y, negative),
            "MeanOut": 0.1 * mean,
            "VarianceOut": 0.9 + 0.1 * variance,
        },
        no_grad=["Mean", "Variance"],
        detached=["MeanOut", "VarianceOut"],
    )


def int32(values):
    return tensor(values, "int32")


CASES = [
    row("affine_grid", lambda t: layers.affine_grid(t, [2, 1, 3, 5]), affine(3, 5), t=THETA),
    row(
        "affine_grid takes its shape from a variable",
        lambda t, shape: layers.affine_grid(t, shape),
        affine(4, 2),
        t=THETA,
        shape=int32([2, 1, 4, 2]),
    ),
    row("grid_sampler reads zeros outside", layers.grid_sampler, sampled(), x=Y, grid=GRID),
    row(
        "bicubic interpolation from corner to corner",
        lambda x: layers.interpolate(x, [7, 4], resample="BICUBIC"),
        cubic(Y, [7, 4], True),
        x=Y,
    ),
    row(
        "bicubic interpolation from edge to edge, with the channels last",
        lambda x: layers.interpolate(
            x, scale=1.5, resample="BICUBIC", align_corners=False, data_format="NHWC"
        ),
        cubic(Y, [6, 9], False).transpose(0, 2, 3, 1),
        x=Y.transpose(0, 2, 3, 1).copy(),
    ),
    row(
        "shuffle_channel",
        lambda x: layers.shuffle_channel(x, 2),
        X[:, [0, 4, 1, 5, 2, 6, 3, 7]],
        x=X,
    ),
    row("space_to_depth", lambda x: layers.space_to_depth(x, 2), reorganized(), x=X),
    row(
        "unfold with uneven paddings",
        lambda x: layers.unfold(x, [2, 3], [2, 1], [1, 0, 2, 1], [1, 2]),
        windows(),
        x=Y,
    ),
    row("fsp_matrix", layers.fsp_matrix, np.einsum("nihw,njhw->nij", X, Y) / 24, x=X, y=Y),
    *(
        row(
            f"similarity_focus along axis {axis}",
            lambda x, axis=axis: layers.similarity_focus(x, axis, [0, 2]),
            focus(axis, [0, 2]),
            no_grad=True,
            x=Y,
        )
        for axis in (1, 2, 3)
    ),
    Case(
        "the last of two values for a pixel stays, and both get its gradient",
        op="unpool",
        inputs={"X": [[[[1.0, 2.0, 3.0]]]], "Indices": int32([[[[4, 1, 1]]]])},
        attrs={"ksize": [2, 2], "unpooling_type": "max"},
        outputs={"Out": [[[[0.0, 3.0, 0.0, 0.0], [1.0, 0.0, 0.0, 0.0]]]]},
        grads={"X": [[[[1.0, 1.0, 1.0]]]]},
    ),
    *map(activated_norm, ["identity", "leaky_relu", "elu"]),
    Case(
        "mean_iou leaves out a class that does not occur",
        layer=lambda x, label: layers.mean_iou(x, label, 4),
        inputs={"x": [0, 1, 1, 3], "label": [0, 1, 3, 3]},
        outputs={"mean": [2 / 3], "wrong": int32([0, 1, 0, 1]), "correct": int32([1, 1, 0, 1])},
    ),
    Case(
        "adds earlier results",
        op="mean_iou",
        inputs={
            "Predictions": int32([0, 1]),
            "Labels": int32([0, 0]),
            "InWrongs": many(int32([1, 0]), int32([0, 1])),
            "InCorrects": many(int32([1, 2])),
            "InMeanIou": many([0.25]),
        },
        attrs={"num_classes": 2},
        outputs={"OutMeanIou": [0.75], "OutWrong": int32([2, 2]), "OutCorrect": int32([2, 2])},
        no_grad=True,
    ),
]
