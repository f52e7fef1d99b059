from functools import partial

import numpy as np

from cases import Case, ragged, sample, tensor
from paddle.fluid import layers

X, WEIGHT, BIAS = sample(2, 3), sample(5, 3), sample(5, 1)
SCORES = X @ WEIGHT.T + BIAS.T
CHANCES = np.float32([0.1, 0.2, 0.3, 0.15, 0.25])
LABELS = [[1], [4]]
PATHS = {"path_table": [[0, 2, -1], [0, 1, 3]], "path_code": [[1, 0, 0], [0, 1, 1]]}


def contrasts(name, sampler, chances, **tables):
    labels, noise, row_weights = np.array([[1, 2], [4, 0]]), [0, 3], np.float32([[0.5], [2]])
    gates = 1 / (1 + np.exp(-SCORES))
    shares = gates / (gates + 2 * chances)
    logs = np.log(np.hstack([np.take_along_axis(shares, labels, 1), 1 - shares[:, noise]]))
    inputs = {"Input": X, "Label": labels, "Weight": WEIGHT, "Bias": BIAS}
    attrs = {"num_total_classes": 5, "num_neg_samples": 2, "custom_neg_classes": noise}
    return Case(
        f"weighs given classes by their {name} chances",
        op="nce",
        inputs={**inputs, "SampleWeight": row_weights, **tables},
        attrs={**attrs, "sampler": sampler},
        outputs={"Cost": tensor(-logs.sum(1, keepdims=True) * row_weights, "float32")},
        no_grad=["SampleWeight", *(slot for slot in tables if slot.endswith("Probs"))],
    )


CASES = [
    contrasts("uniform", 0, 0.2),
    contrasts("log-uniform", 1, np.log1p(1 / np.arange(1, 6)) / np.log(5)),
    contrasts(
        "custom",
        2,
        CHANCES,
        CustomDistProbs=CHANCES,
        CustomDistAlias=tensor([-1] * 5, "int32"),
        CustomDistAliasProbs=[1.0] * 5,
    ),
    Case(
        "nce gives a loss a row with each sampler",
        layer=lambda x, label: [
            layers.nce(x, label, 5, sampler=sampler, custom_dist=CHANCES)
            for sampler in ("uniform", "log_uniform", "custom_dist")
        ],
        inputs={"x": X, "label": LABELS},
        outputs=dict.fromkeys(["uniform", "log_uniform", "custom_dist"], X[:, :1]),
        random=True,
    ),
    Case(
        "hsigmoid follows a complete tree, whose short paths add log(2), and keeps the LoD",
        layer=partial(layers.hsigmoid, num_classes=5),
        inputs={"input": ragged(X, [2]), "label": LABELS},
        outputs={"out": ragged([[2.307573], [2.186465]], [2])},
    ),
    Case(
        "hsigmoid follows given paths",
        layer=partial(layers.hsigmoid, num_classes=4, is_custom=True, bias_attr=False),
        inputs={"input": X, "label": LABELS, **PATHS},
        outputs={"out": [[2.231421], [2.102616]]},
    ),
    Case(
        "is a sigmoid cross entropy for two classes",
        op="hierarchical_sigmoid",
        inputs={"X": X, "W": WEIGHT[:1], "Bias": BIAS[:1], "Label": [[0], [1]]},
        outputs={"Out": np.log1p(np.exp(SCORES[:, :1] * np.float32([[1], [-1]])))},
    ),
    Case(
        "sampled_softmax_with_cross_entropy corrects given samples, and can drop accidental hits",
        layer=lambda logits, label, samples, chances: [
            layers.sampled_softmax_with_cross_entropy(
                logits, label, 2, 1, drop, True, samples, chances
            )
            for drop in (True, False)
        ],
        inputs={
            "logits": SCORES,
            "label": LABELS,
            "samples": [[1, 0, 4], [4, 0, 4]],
            "chances": [[0.2, 0.5, 0.1], [0.1, 0.5, 0.1]],
        },
        outputs={"dropped": [[0.495575], [1.658208]], "kept": [[0.495575], [1.832564]]},
        no_grad=["chances"],
    ),
    Case(
        "sampled_softmax_with_cross_entropy draws its own samples",
        layer=partial(layers.sampled_softmax_with_cross_entropy, num_samples=3),
        inputs={"logits": SCORES, "label": LABELS},
        outputs={"out": X[:, :1]},
        random=True,
    ),
]
