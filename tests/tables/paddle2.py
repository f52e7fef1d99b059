"""The operators that only PaddlePaddle 2's models need, against NumPy."""

import numpy as np

from cases import Case, many, sample

A, CUBE, VOLUME = sample(4, 3), sample(2, 3, 4, seed=3), sample(1, 2, 2, 3, 4)
RAMP = np.float32([[[0, 1, 4]]])
INDEX = np.int64([[2, -1], [0, 1], [1, 1], [0, 2]])


def op(behaviour, name, inputs, out, no_grad=(), **attrs):
    outputs = out if isinstance(out, dict) else {"Out": out}
    return Case(behaviour, op=name, inputs=inputs, outputs=outputs, attrs=attrs, no_grad=no_grad)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def recurrence(mode, gates, lengths=None):
    """One layer in one direction: two sequences of three steps, and two units."""
    x, h, c = sample(3, 2, 3), sample(1, 2, 2, seed=1), sample(1, 2, 2, seed=2)
    shapes = [(2 * gates, 3), (2 * gates, 2), (2 * gates,), (2 * gates,)]
    weights = [sample(*shape, seed=seed) / 2 for seed, shape in enumerate(shapes, 3)]
    count = 1 + (mode == "LSTM")
    inputs = {"Input": x, "PreState": many(*[h, c][:count]), "WeightList": many(*weights)}
    if lengths:
        inputs["SequenceLength"] = np.int64(lengths)
    steps = []
    for step, rows in enumerate(x):
        a, b = rows[None] @ weights[0].T + weights[2], h @ weights[1].T + weights[3]
        new_h, new_c = np.tanh(a + b), c
        if mode == "LSTM":
            i, f, g, o = np.split(a + b, 4, -1)
            new_c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            new_h = sigmoid(o) * np.tanh(new_c)
        elif mode == "GRU":
            r, z, _ = np.split(sigmoid(a + b), 3, -1)
            new_h = z * h + (1 - z) * np.tanh(a[..., 4:] + r * b[..., 4:])
        running = (step < np.array(lengths or [3, 3]))[:, None]
        h, c = np.where(running, new_h, h), np.where(running, new_c, c)
        steps.append(h[0] * running)
    outputs = {"Out": np.stack(steps), "State": many(*[h, c][:count])}
    return op(
        f"{mode} with the lengths {lengths}", "rnn", inputs, outputs, mode=mode, hidden_size=2
    )


FUNCTIONS = {
    **{name: (getattr(np, name), A / 4) for name in ("cosh", "expm1", "sinh", "tan")},
    "acosh": (np.arccosh, abs(A) + 1.5),
    "asinh": (np.arcsinh, A),
    "atanh": (np.arctanh, np.tanh(A) / 2),
}

CASES = [
    *(op(f"{name} of each value", name, {"X": x}, f(x)) for name, (f, x) in FUNCTIONS.items()),
    op(
        "-1 keeps a size",
        "expand_v2",
        {"X": A[:, :1]},
        np.tile(A[:, :1], (2, 1, 3)),
        shape=[2, -1, 3],
    ),
    op(
        "batches broadcast",
        "matmul_v2",
        {"X": CUBE[:, None], "Y": CUBE[None]},
        CUBE[:, None] @ CUBE[None].swapaxes(2, 3),
        trans_y=True,
    ),
    op("a vector is not transposed", "matmul_v2", {"X": A[0], "Y": A.T}, A @ A[0], trans_x=True),
    op(
        "a sum over a shared axis",
        "einsum",
        {"Operands": many(CUBE, A)},
        np.einsum("bij,jk->kbi", CUBE, A),
        equation="bij,jk->kbi",
    ),
    op(
        "a negative index counts from the end",
        "take_along_axis",
        {"Input": A, "Index": INDEX},
        {"Result": np.take_along_axis(A, INDEX, 1)},
        Axis=1,
    ),
    op(
        "the last axis comes first",
        "pad3d",
        {"X": VOLUME},
        np.pad(VOLUME, [(0, 0), (0, 0), (0, 1), (1, 0), (2, 1)], "reflect"),
        paddings=[2, 1, 1, 0, 0, 1],
        mode="reflect",
    ),
    op(
        "pixels are 1 / scale apart",
        "resample",
        {"X": RAMP},
        np.interp((np.arange(4) + 0.5) / 1.5 - 0.5, range(3), RAMP[0, 0]).astype("f")[None, None],
        scale=[1.5],
        align_corners=False,
        align_mode=0,
    ),
    op(
        "the grid has its own size, and reaches the edges",
        "grid_sample",
        {"X": np.float32([[[[0, 1], [2, 5]]]]), "Grid": np.float32([[[[0, 0]]]])},
        np.float32([[[[2]]]]),
        align_corners=False,
    ),
    recurrence("LSTM", 4),
    recurrence("LSTM", 4, [1, 3]),
    recurrence("GRU", 3, [0, 2]),
    recurrence("RNN_TANH", 1),
]
