from functools import partial

import numpy as np

from cases import Case, ragged, sample
from paddle.fluid import layers


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def softplus(x):
    return np.log1p(np.exp(x))


def picked(x, labels, axis=-1):
    return np.take_along_axis(x, labels, axis)


def huber(gap, delta):
    return np.where(abs(gap) < delta, gap**2 / 2, delta * (abs(gap) - delta / 2))


X, Y, CUBE = sample(3, 4, low=-2, high=2), sample(3, 4, seed=1), sample(2, 3, 2)
P, Q = softmax(X), softmax(Y)
LABELS, CUBE_LABELS = np.array([[3], [0], [1]]), np.array([[[2, 0]], [[1, 1]]])
WITHOUT_ROW_1 = np.float32([[1], [0], [1]])
SIGNS = np.float32([[1], [-1], [1]])
LEAD = X[:, :1] - Y[:, :1]
DIVERGENCE = P * (np.log(P) - Y)
ONE_HOT = np.eye(4, dtype="float32")[LABELS[:, 0]]

CLASS_WEIGHTS = np.float32([1, 2, 3, 4])
NLL = -picked(X, LABELS)[:, 0]

CASES = [
    Case(
        "is the cross entropy of probabilities, for any label, and keeps the LoD",
        op="bce_loss",
        inputs={"X": ragged(P, [1, 2]), "Label": Y},
        outputs={"Out": ragged(-Y * np.log(P) - (1 - Y) * np.log(1 - P), [1, 2])},
        no_grad=["Label"],
    ),
    Case(
        "divides by the weights of the labels that are not ignored",
        op="nll_loss",
        inputs={"X": X, "Label": LABELS[:, 0], "Weight": CLASS_WEIGHTS},
        attrs={"ignore_index": 0},
        outputs={"Out": np.float32([(4 * NLL[0] + 2 * NLL[2]) / 6]), "Total_weight": [6.0]},
        no_grad=["Weight"],
    ),
    Case(
        "gives a loss for each pixel",
        op="nll_loss",
        inputs={"X": CUBE[..., None], "Label": CUBE_LABELS[:, 0, :, None]},
        attrs={"reduction": "none"},
        outputs={"Out": -picked(CUBE, CUBE_LABELS, 1)[:, 0, :, None], "Total_weight": [0.0]},
    ),
    Case(
        "has a mean of 0 if every label is ignored",
        op="nll_loss",
        inputs={"X": X, "Label": [-100] * 3},
        outputs={"Out": [0.0], "Total_weight": [0.0]},
        zero_grad=True,
    ),
    Case(
        "softmax works along any axis and keeps the LoD",
        layer=lambda x: [layers.softmax(x), layers.softmax(x, axis=1)],
        inputs={"x": ragged(CUBE, [2])},
        outputs={"last": ragged(softmax(CUBE), [2]), "middle": ragged(softmax(CUBE, 1), [2])},
    ),
    Case(
        "no logit falls more than 64 behind, so a loss and its gradient stay finite",
        layer=lambda x, label: [
            layers.cross_entropy(layers.softmax(x), label),
            layers.softmax_with_cross_entropy(x, label),
        ],
        inputs={"x": [[500.0, 500.0, 0.0]], "label": [[2]]},
        outputs={"apart": [[64.693146]], "together": [[64.693146]]},
        grads={"x": [[1.0, 1.0, -2.0]]},
    ),
    Case(
        "cross_entropy skips an ignored label and keeps the LoD",
        layer=partial(layers.cross_entropy, ignore_index=0),
        inputs={"input": ragged(P, [1, 2]), "label": LABELS},
        outputs={"out": ragged(-np.log(picked(P, LABELS)) * WITHOUT_ROW_1, [1, 2])},
    ),
    Case(
        "takes labels without their last axis",
        op="cross_entropy",
        inputs={"X": P, "Label": LABELS[:, 0]},
        outputs={"Y": -np.log(picked(P, LABELS))[:, 0]},
    ),
    Case(
        "is 1e20 for a probability of zero",
        op="cross_entropy2",
        inputs={"X": [[0.0, 1.0], [0.5, 0.5]], "Label": [[0], [-100]]},
        outputs={"Y": [[1e20], [0.0]]},
        grads={"X": [[-float("inf"), 0.0], [0.0, 0.0]]},
    ),
    Case(
        "both cross entropies take soft labels",
        layer=lambda x, label: [
            layers.cross_entropy(layers.softmax(x), label, soft_label=True),
            layers.softmax_with_cross_entropy(x, label, soft_label=True),
        ],
        inputs={"x": X, "label": Q},
        outputs=dict.fromkeys(["apart", "together"], -(Q * np.log(P)).sum(1, keepdims=True)),
        no_grad=["label"],
    ),
    Case(
        "the gradient is softmax - label even if the labels do not sum to one",
        layer=partial(layers.softmax_with_cross_entropy, soft_label=True),
        inputs={"logits": X, "label": 2 * Q},
        outputs={"out": -(2 * Q * np.log(P)).sum(1, keepdims=True)},
        grads={"logits": P - 2 * Q},
        no_grad=["label"],
    ),
    Case(
        "softmax_with_cross_entropy gives an ignored row no loss and no gradient",
        layer=layers.softmax_with_cross_entropy,
        inputs={"logits": ragged(X, [1, 2]), "label": [[3], [-100], [1]]},
        outputs={"out": ragged(-np.log(picked(P, LABELS)) * WITHOUT_ROW_1, [1, 2])},
    ),
    Case(
        "softmax_with_cross_entropy works along any axis",
        layer=partial(layers.softmax_with_cross_entropy, axis=1),
        inputs={"logits": CUBE, "label": CUBE_LABELS},
        outputs={"out": -np.log(picked(softmax(CUBE, 1), CUBE_LABELS, 1))},
    ),
    Case(
        "the softmax that softmax_with_cross_entropy returns passes no gradient",
        layer=lambda x, label: layers.elementwise_mul(
            *layers.softmax_with_cross_entropy(x, label, return_softmax=True)
        ),
        inputs={"x": X, "label": LABELS},
        outputs={"out": -np.log(picked(P, LABELS)) * P},
        grads={"x": P - ONE_HOT},
    ),
    Case(
        "square_error_cost is by value, and mse_loss its mean",
        layer=lambda x, y: [layers.square_error_cost(x, y), layers.mse_loss(x, y)],
        inputs={"x": X, "y": Y},
        outputs={"each": (X - Y) ** 2, "mean": ((X - Y) ** 2).mean().reshape(1)},
    ),
    Case(
        "sigmoid_cross_entropy_with_logits takes any label from 0 to 1",
        layer=layers.sigmoid_cross_entropy_with_logits,
        inputs={"x": ragged(X, [3]), "label": Q},
        outputs={"out": ragged(softplus(X) - X * Q, [3])},
        no_grad=["label"],
    ),
    Case(
        "sigmoid_cross_entropy_with_logits normalises by the labels that count",
        layer=partial(layers.sigmoid_cross_entropy_with_logits, ignore_index=-1, normalize=True),
        inputs={"x": LEAD, "label": SIGNS},
        outputs={"out": softplus(-LEAD) * WITHOUT_ROW_1 / 2},
        no_grad=["label"],
    ),
    Case(
        "log_loss adds epsilon inside both logarithms",
        layer=partial(layers.log_loss, epsilon=0.1),
        inputs={"input": [[0.0], [0.3]], "label": [[1.0], [0.0]]},
        outputs={"out": -np.log(np.float32([[0.1], [0.8]]))},
        no_grad=["label"],
    ),
    Case(
        "smooth_l1 sums each row",
        layer=layers.smooth_l1,
        inputs={"x": X, "y": Y},
        outputs={"out": huber(X - Y, 1).sum(1, keepdims=True)},
    ),
    Case(
        "smooth_l1 weighs differences and losses",
        layer=partial(layers.smooth_l1, sigma=2.0),
        inputs={"x": X, "y": Y, "inside_weight": P, "outside_weight": Q},
        outputs={"out": (4 * huber((X - Y) * P, 0.25) * Q).sum(1, keepdims=True)},
        no_grad=["inside_weight", "outside_weight"],
    ),
    Case(
        "huber_loss turns linear at delta",
        layer=partial(layers.huber_loss, delta=0.75),
        inputs={"input": ragged(X, [3]), "label": Y},
        outputs={"out": ragged(huber(X - Y, 0.75), [3])},
    ),
    Case(
        "kldiv_loss reduces in four ways",
        layer=lambda x, target: [
            layers.kldiv_loss(x, target, way) for way in ("none", "sum", "mean", "batchmean")
        ],
        inputs={"x": Y, "target": P},
        outputs={
            "none": DIVERGENCE,
            **{f"over {n}": DIVERGENCE.sum().reshape(1) / n for n in (1, 12, 3)},
        },
        no_grad=["target"],
    ),
    Case(
        "skips targets that are not positive",
        op="kldiv_loss",
        inputs={"X": [-1.0, -1.0, -1.0], "Target": [0.0, -1.0, 1.0]},
        attrs={"reduction": "none"},
        outputs={"Loss": [0.0, 0.0, 1.0]},
        grads={"X": [0.0, 0.0, -1.0]},
        no_grad=["Target"],
    ),
    Case(
        "dice_loss is one minus the mean overlap",
        layer=partial(layers.dice_loss, epsilon=0.5),
        inputs={"input": P, "label": LABELS},
        outputs={"out": (1 - 2 * picked(P, LABELS) / 2.5).mean().reshape(1)},
    ),
    Case(
        "bpr_loss sets the label against every other class",
        layer=layers.bpr_loss,
        inputs={"input": X, "label": LABELS},
        outputs={"out": (softplus(X - picked(X, LABELS)) * (1 - ONE_HOT)).sum(1)[:, None] / 3},
    ),
    Case(
        "rank_loss is the cross entropy of the lead",
        layer=layers.rank_loss,
        inputs={"label": P[:, :1], "left": X[:, :1], "right": Y[:, :1]},
        outputs={"out": softplus(LEAD) - P[:, :1] * LEAD},
        no_grad=["label"],
    ),
    Case(
        "margin_rank_loss is zero past the margin",
        layer=partial(layers.margin_rank_loss, margin=0.5),
        inputs={"label": SIGNS, "left": [[2.0], [2.0], [1.25]], "right": [[1.0], [1.0], [1.0]]},
        outputs={"out": [[0.0], [1.5], [0.25]]},
        no_grad=["label"],
    ),
]
