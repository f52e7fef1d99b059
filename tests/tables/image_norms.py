from functools import partial

import numpy as np

import paddle.fluid as fluid
from cases import Case, ragged, sample
from image_formulas import last, parameter, per_channel, standardise
from paddle.fluid import layers

X, ROWS = sample(3, 6, 2, 4), sample(5, 6)
SCALE, BIAS = sample(6, seed=1), sample(6, seed=2)


def affine(x, layer):
    scale, bias = (per_channel(parameter(f"{layer}_0.{kind}_0", 6), x.ndim) for kind in "wb")
    return x * scale + bias


def grouped(x, *ends):
    return np.concatenate([standardise(part, (1, 2, 3)) for part in np.split(x, ends, 1)], 1)


def row(behaviour, layer, x, out, **options):
    behaviour = f"{layer.__name__} {behaviour}"
    return Case(behaviour, layer=lambda x: layer(x, **options), inputs={"x": x}, outputs={"y": out})


def with_statistics(x):
    y = layers.batch_norm(x, momentum=0.75, moving_mean_name="m", moving_variance_name="v")
    block = fluid.default_main_program().global_block()
    return y, block.var("m"), block.var("v")


def neighbours(x, n, k, alpha, beta):
    sums = [(x[:, max(c - n // 2, 0) : c + n // 2 + 1] ** 2).sum(1) for c in range(x.shape[1])]
    return x / (k + alpha * np.stack(sums, 1)) ** beta


def spectral(weight, u, v, iterations):
    """The result, and Fluid's gradient of its sum."""
    for _ in range(iterations):
        v = u @ weight / np.linalg.norm(u @ weight)
        u = weight @ v / np.linalg.norm(weight @ v)
    sigma = u @ weight @ v
    return weight / sigma, (1 - np.outer(u, v) * weight.sum() / sigma) / sigma


BATCH = affine(standardise(X, (0, 2, 3)), "batch_norm")
FROZEN = affine(X / np.float32(np.sqrt(1.001)), "batch_norm")
LOCAL = {"n": 3, "k": 2.0, "alpha": 0.5, "beta": 0.6}
U, V = parameter("spectral_norm_0.w_0", 6), parameter("spectral_norm_0.w_1", 5)
SPECTRAL, SLOPE = spectral(ROWS.T, U, V, 2)

CASES = [
    Case(
        "batch_norm moves its statistics towards the biased ones of the batch",
        layer=with_statistics,
        inputs={"x": X},
        outputs={"y": BATCH, "m": X.mean((0, 2, 3)) / 4, "v": 0.75 + X.var((0, 2, 3)) / 4},
        detached=["m", "v"],
    ),
    row("with channels last", layers.batch_norm, last(X), last(BATCH), data_layout="NHWC"),
    row("with an activation", layers.batch_norm, X, np.tanh(BATCH), act="tanh"),
    row(
        "of rows keeps their LoD",
        layers.batch_norm,
        ragged(ROWS, [2, 3]),
        ragged(affine(standardise(ROWS, 0), "batch_norm"), [2, 3]),
    ),
    Case(
        "batch_norm passes a single row through",
        layer=lambda x: layers.batch_norm(x),
        inputs={"x": ROWS[:1]},
        outputs={"y": ROWS[:1]},
        zero_grad=["batch_norm_0.w_0", "batch_norm_0.b_0"],
    ),
    row(
        "with global statistics", layers.batch_norm, X, FROZEN, use_global_stats=True, epsilon=1e-3
    ),
    row("in a test", layers.batch_norm, X, FROZEN, is_test=True, epsilon=1e-3),
    row("", layers.instance_norm, X, affine(standardise(X, (2, 3)), "instance_norm")),
    row("has no parameters unless asked", layers.group_norm, X, grouped(X, 2, 4), groups=3),
    row(
        "with channels last and parameters",
        layers.group_norm,
        last(X),
        last(affine(grouped(X, 3), "group_norm")),
        groups=2,
        data_layout="NHWC",
        param_attr=fluid.ParamAttr(),
        bias_attr=fluid.ParamAttr(),
    ),
    row("with a short last group", layers.group_norm, X[:, :5], grouped(X[:, :5], 3), groups=2),
    row("", layers.lrn, X, neighbours(X, **LOCAL), **LOCAL),
    row(
        "with channels last",
        layers.lrn,
        last(X),
        last(neighbours(X, **LOCAL)),
        data_format="NHWC",
        **LOCAL,
    ),
    Case(
        "spectral_norm has Fluid's gradient",
        layer=partial(layers.spectral_norm, dim=1, power_iters=2),
        inputs={"weight": ROWS},
        outputs={"out": SPECTRAL.T},
        grads={"weight": SLOPE.T},
        no_grad=["spectral_norm_0.w_0", "spectral_norm_0.w_1"],
    ),
    Case(
        "affine_channel",
        layer=layers.affine_channel,
        inputs={"x": X, "scale": SCALE, "bias": BIAS},
        outputs={"out": X * per_channel(SCALE) + per_channel(BIAS)},
    ),
    Case(
        "has the channels last by default",
        op="affine_channel",
        inputs={"X": last(X), "Scale": SCALE, "Bias": BIAS},
        outputs={"Out": last(X) * SCALE + BIAS},
    ),
]
