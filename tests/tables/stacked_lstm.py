import zlib

import numpy as np

from cases import Case, sample
from paddle.fluid import layers

WIDTH, HIDDEN = 3, 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def formula(x, first_h, first_c, weight, directions):
    """cuDNN keeps every matrix before any bias, each in the gate order i, f, candidate, o."""
    biases = weight[-len(first_h) * 8 * HIDDEN :].reshape(-1, 2, 4 * HIDDEN).sum(axis=1)
    last_h, last_c, outputs = [], [], []
    for unit, (h, c, bias) in enumerate(zip(first_h, first_c, biases)):
        w, r, weight = np.split(weight, 4 * HIDDEN * np.cumsum([x.shape[-1], HIDDEN]))
        order = -1 if unit % directions else 1
        steps = []
        for step in x[::order]:
            gates = step @ w.reshape(4 * HIDDEN, -1).T + h @ r.reshape(4 * HIDDEN, -1).T + bias
            i, f, candidate, o = np.split(gates, 4, axis=1)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(candidate)
            h = sigmoid(o) * np.tanh(c)
            steps.append(h)
        last_h.append(h)
        last_c.append(c)
        outputs.append(np.stack(steps[::order]))
        if len(outputs) == directions:
            x, outputs = np.concatenate(outputs, axis=2), []
    return {"out": x, "last_h": np.stack(last_h), "last_c": np.stack(last_c)}


def row(behaviour, depth, directions, weight_count, random=False, **options):
    x = sample(4, 2, WIDTH)
    h, c = (sample(depth * directions, 2, HIDDEN, seed=seed) for seed in (0, 1))
    weight = sample(weight_count, seed=zlib.crc32(b"cudnn_lstm_0.w_0")) / 2
    return Case(
        behaviour,
        layer=lambda x, h, c: layers.lstm(
            x, h, c, 4, HIDDEN, depth, is_bidirec=directions == 2, **options
        ),
        inputs={"x": x, "h": h, "c": c},
        outputs=formula(x, h, c, weight, directions),
        random=random,
    )


CASES = [
    row("one layer", 1, 1, 56),
    row("two layers in both directions", 2, 2, 240),
    row("no dropout in test mode", 2, 1, 104, dropout_prob=0.5, is_test=True),
    row("dropout between layers", 2, 1, 104, random=True, dropout_prob=0.5),
]
