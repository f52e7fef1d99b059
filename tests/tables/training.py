"""Optimizer steps and metrics."""

import numpy as np

from cases import Case, ragged, sample, tensor
from paddle.fluid import layers

PARAM, GRAD, MEAN = (sample(2, 3, seed=seed) for seed in range(3))
SQUARE = sample(2, 3, low=1, high=2)
RATE = 0.5
norm = np.linalg.norm


def step(op, behaviour, state, move, new_state, rate=True, **attrs):
    """A row in which the parameter falls by `move`."""
    inputs = {"Param": PARAM, "Grad": GRAD, **state, **({"LearningRate": [RATE]} if rate else {})}
    outputs = {f"{slot}Out": value for slot, value in {"Param": PARAM - move, **new_state}.items()}
    return Case(behaviour, op=op, inputs=inputs, attrs=attrs, outputs=outputs, no_grad=True)


def ints(*values):
    return tensor(values, "int32")


def six_scores(*values):
    names = "precision", "recall", "f1", "inferred", "labelled", "correct"
    return {name: [value] for name, value in zip(names, values)}


velocity = 0.5 * MEAN + GRAD
mean, square = 0.9 * MEAN + 0.1 * GRAD, 0.75 * SQUARE + 0.25 * GRAD**2
summed = SQUARE + GRAD**2
peak = np.maximum(0.25 * SQUARE, abs(GRAD))
delta = np.sqrt((SQUARE + 0.1) / (square + 0.1)) * GRAD
slow_mean = 0.75 * MEAN + 0.25 * GRAD
centered = 0.5 * MEAN + RATE * GRAD / np.sqrt(square - slow_mean**2)
linear = MEAN + GRAD - (np.sqrt(summed) - np.sqrt(SQUARE)) / RATE * PARAM
leader = (linear.clip(-0.5, 0.5) - linear) / (np.sqrt(summed) / RATE + 2 * 0.25)
direction = mean / np.sqrt(square) + 0.1 * PARAM
trust = float(0.2 * norm(PARAM) / (norm(GRAD) + 0.1 * norm(PARAM)))
lars = 0.5 * MEAN + RATE * trust * (GRAD + 0.1 * PARAM)
MOMENTS = {"Moment1": MEAN, "Moment2": SQUARE, "Beta1Pow": [0.5], "Beta2Pow": [0.36]}
SCORES = [[0.1, 0.7, 0.2], [0.5, 0.2, 0.3], [0.3, 0.1, 0.6]]


def shrunk(values):
    """The proximal map for l1 = 0.5 and l2 = 2."""
    return np.sign(values) * np.maximum(abs(values) - RATE * 0.5, 0) / (1 + RATE * 2)


largest = abs(velocity + SQUARE) >= np.sort(abs(velocity + SQUARE), None)[3]

CASES = [
    step(
        "proximal_gd",
        "shrinks after the step",
        {},
        PARAM - shrunk(PARAM - RATE * GRAD),
        {},
        l1=0.5,
        l2=2.0,
    ),
    step(
        "proximal_adagrad",
        "shrinks after Adagrad's step",
        {"Moment": SQUARE},
        PARAM - shrunk(PARAM - RATE * GRAD / np.sqrt(summed)),
        {"Moment": summed},
        l1=0.5,
        l2=2.0,
    ),
    step(
        "dpsgd",
        "cuts the gradient to a norm",
        {},
        RATE * GRAD * 0.25 / norm(GRAD),
        {},
        clip=0.25,
        sigma=0.0,
    ),
    step(
        "compressed_momentum",
        "moves only the values with the largest steps",
        {"U": MEAN, "V": SQUARE, "Step": [1]},
        RATE * (velocity + SQUARE) * largest,
        {"U": velocity * ~largest, "V": (velocity + SQUARE) * ~largest},
        mu=0.5,
        rampup_begin_step=1,
        rampup_step=1,
        sparsity=[0.5],
    ),
    step("sgd", "steps against the gradient", {}, RATE * GRAD, {}),
    step(
        "momentum",
        "looks ahead with use_nesterov",
        {"Velocity": MEAN},
        RATE * (GRAD + 0.5 * velocity),
        {"Velocity": velocity},
        mu=0.5,
        use_nesterov=True,
    ),
    step(
        "adagrad",
        "adds epsilon outside the root",
        {"Moment": SQUARE},
        RATE * GRAD / (np.sqrt(summed) + 0.1),
        {"Moment": summed},
        epsilon=0.1,
    ),
    step(
        "adam",
        "corrects the rate and advances the powers",
        MOMENTS,
        RATE * 0.8 / 0.5 * mean / np.sqrt(square),
        {"Moment1": mean, "Moment2": square, "Beta1Pow": [0.45], "Beta2Pow": [0.27]},
        beta2=0.75,
    ),
    step(
        "adamax",
        "divides by a decaying maximum",
        {"Moment": MEAN, "InfNorm": SQUARE, "Beta1Pow": [0.5]},
        RATE / 0.5 * mean / peak,
        {"Moment": mean, "InfNorm": peak},
        beta2=0.25,
    ),
    step(
        "decayed_adagrad",
        "forgets old squares",
        {"Moment": SQUARE},
        RATE * GRAD / np.sqrt(square),
        {"Moment": square},
        decay=0.75,
    ),
    step(
        "adadelta",
        "has no learning rate",
        {"AvgSquaredGrad": SQUARE, "AvgSquaredUpdate": SQUARE},
        delta,
        {"AvgSquaredGrad": square, "AvgSquaredUpdate": 0.75 * SQUARE + 0.25 * delta**2},
        rate=False,
        rho=0.75,
        epsilon=0.1,
    ),
    step(
        "rmsprop",
        "centered divides by the deviation",
        {"Moment": MEAN, "MeanSquare": SQUARE, "MeanGrad": MEAN},
        centered,
        {"Moment": centered, "MeanSquare": square, "MeanGrad": slow_mean},
        decay=0.75,
        momentum=0.5,
        centered=True,
    ),
    step(
        "ftrl",
        "zeroes weights whose linear term is within l1",
        {"SquaredAccumulator": SQUARE, "LinearAccumulator": MEAN},
        PARAM - leader,
        {"SquaredAccum": summed, "LinearAccum": linear},
        l1=0.5,
        l2=0.25,
    ),
    step(
        "lamb",
        "moves by a share of the parameter's norm",
        MOMENTS,
        RATE * norm(PARAM) / norm(direction) * direction,
        {"Moment1": mean, "Moment2": square},
        beta2=0.75,
        weight_decay=0.1,
    ),
    step(
        "lars_momentum",
        "scales the rate by the two norms",
        {"Velocity": MEAN},
        lars,
        {"Velocity": lars},
        mu=0.5,
        lars_coeff=0.2,
        lars_weight_decay=0.1,
    ),
    Case(
        "a long sum moves to the second buffer",
        op="average_accumulates",
        inputs={
            "param": [1.0],
            "in_sum_1": [2.0],
            "in_sum_2": [4.0],
            "in_sum_3": [8.0],
            "in_num_accumulates": [3],
            "in_old_num_accumulates": [5],
            "in_num_updates": [16383],
        },
        attrs={"min_average_window": 10, "max_average_window": 10},
        outputs={
            "out_sum_1": [0.0],
            "out_sum_2": [7.0],
            "out_sum_3": [8.0],
            "out_num_accumulates": [4],
            "out_old_num_accumulates": [5],
            "out_num_updates": [16384],
        },
        no_grad=True,
    ),
    Case(
        "accuracy counts a label among the top k",
        layer=lambda x, y: layers.accuracy(x, y, k=2),
        inputs={"x": SCORES, "y": [[2], [1], [2]]},
        outputs={"out": [2 / 3]},
        no_grad=True,
    ),
    Case(
        "gives both counts",
        op="accuracy",
        inputs={"Out": [[0.5], [0.5]], "Indices": [[1], [0]], "Label": [[1], [1]]},
        outputs={"Accuracy": [0.5], "Correct": ints(1), "Total": ints(2)},
        no_grad=True,
    ),
    Case(
        "auc counts a tie as half and skips negative labels",
        layer=lambda x, y: layers.auc(x, y)[:2],
        inputs={"x": [[0.9], [0.4], [0.4], [0.1], [1.0]], "y": [[1], [1], [0], [0], [-1]]},
        outputs={"all": np.array([0.875]), "batch": np.array([0.875])},
        no_grad=True,
    ),
    Case(
        "chunk_eval ends a chunk with its sequence",
        layer=lambda x, y: layers.chunk_eval(x, y, "IOB", 2),
        inputs={
            "x": ragged([[0], [1], [1], [2], [4]], [2, 0, 3]),
            "y": ragged([[0], [1], [4], [2], [3]], [2, 0, 3]),
        },
        outputs=six_scores(1 / 3, 0.5, 0.4, 3, 2, 1),
    ),
    Case(
        "chunk_eval does not read padding",
        layer=lambda x, y, n: layers.chunk_eval(x, y, "IOE", 1, seq_length=n),
        inputs={"x": [[0, 1, 9], [1, 1, 2]], "y": [[0, 1, 0], [0, 1, 2]], "n": [2, 3]},
        outputs=six_scores(1 / 3, 0.5, 0.4, 3, 2, 1),
    ),
    Case(
        "chunk_eval scores zero without chunks",
        layer=lambda x: layers.chunk_eval(x, x, "plain", 1),
        inputs={"x": ragged([[1], [1]], [2])},
        outputs=six_scores(0.0, 0.0, 0.0, 0, 0, 0),
    ),
    Case(
        "weighs samples and adds the earlier states",
        op="precision_recall",
        inputs={
            "MaxProbs": [[0.5], [0.5]],
            "Indices": ints([0], [0]),
            "Labels": ints([0], [1]),
            "Weights": [[1.0], [3.0]],
            "StatesInfo": [[2.0, 0, 3, 0], [3, 0, 2, 0]],
        },
        attrs={"class_number": 2},
        outputs={
            "BatchMetrics": np.array([0.625, 0.5, 5 / 9, 0.25, 0.25, 0.25]),
            "AccumMetrics": np.array([0.75, 0.75, 0.75, 2 / 3, 2 / 3, 2 / 3]),
            "AccumStatesInfo": [[3.0, 3, 3, 0], [3, 0, 3, 3]],
        },
        no_grad=True,
    ),
    Case(
        "pairs stay within a query, and a tie is also negative",
        op="positive_negative_pair",
        inputs={
            "Score": [[3.0], [1.0], [2.0], [5.0], [2.0]],
            "Label": [[2.0], [1.0], [1.0], [0.0], [0.0]],
            "QueryID": [[7], [4], [7], [4], [7]],
            "Weight": [[1.0], [2.0], [3.0], [4.0], [5.0]],
        },
        outputs={"PositivePair": [5.0], "NegativePair": [7.0], "NeutralPair": [4.0]},
        no_grad=True,
    ),
]
