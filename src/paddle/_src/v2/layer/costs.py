"""Costs of each row. Training lowers their sum, and `coeff` scales only its gradient."""

from collections.abc import Callable
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.attr import Extra
from paddle._src.v2.builder import NetworkBuilder, row_sums
from paddle._src.v2.config_base import Layer, new_layer
from paddle._src.v2.data_type import DataType
from paddle._src.v2.evaluator import classification_error

__all__ = [
    "classification_cost",
    "cross_entropy_cost",
    "cross_entropy_with_selfnorm_cost",
    "huber_classification_cost",
    "huber_regression_cost",
    "lambda_cost",
    "multi_binary_label_cross_entropy_cost",
    "rank_cost",
    "regression_cost",
    "smooth_l1_cost",
    "square_error_cost",
    "sum_cost",
]

# Keeps the logarithm of a probability that rounded to zero finite.
TINY = 1e-30


def new_cost(
    prefix: str, name: str | None, inputs: list[Layer], weight: Layer | None, coeff: float = 1.0
) -> Layer:
    """Start a cost layer. `weight` has a factor for each of its rows."""
    layer = new_layer(prefix, name, [*inputs, *as_list(weight)], 1)
    layer.coeff = float(coeff)
    if weight:
        layer.require_size(weight, 1)
    return layer


def weighted(at: NetworkBuilder, cost: Variable, weight: Layer | None) -> Variable:
    return cost * at.numbers(weight) if weight else cost


def square_error_cost(
    input: Layer,
    label: Layer,
    weight: Layer | None = None,
    name: str | None = None,
    coeff: float = 1.0,
    layer_attr: Extra | None = None,
) -> Layer:
    """`sum((input - label) ** 2)` for each row.

    Args:
        input: The predictions.
        label: Rows of the same size, or integers if that size is 1.
        weight: A layer of size 1, with a factor for each row's cost.

    >>> guess = layer.data("guess", data_type.dense_vector(2))
    >>> truth = layer.data("truth", data_type.dense_vector(2))
    >>> cost = layer.square_error_cost(guess, truth)
    >>> paddle.infer(cost, paddle.parameters.create(cost), [([1, 2], [0, 0])])
    array([[5.]], dtype=float32)
    """
    layer = new_cost("square_error_cost", name, [input, label], weight, coeff)
    return layer.define(
        lambda at: weighted(at, row_sums(layers.square(_errors(at, layer))), weight), layer_attr
    )


regression_cost = square_error_cost


def _errors(at: NetworkBuilder, cost: Layer) -> Variable:
    input, label = cost.parents[:2]
    cost.require_size(input, 1 if label.kind == DataType.Index else label.size)
    return at.rows(input) - at.numbers(label)


def _huber(distance: Variable, delta: float) -> Variable:
    """Half the square up to `delta`, and a straight line from there."""
    near = layers.clip(distance, 0.0, float(delta))
    return row_sums(near * (distance - near * 0.5))


def huber_regression_cost(
    input: Layer,
    label: Layer,
    name: str | None = None,
    delta: float = 1.0,
    coeff: float = 1.0,
    layer_attr: Extra | None = None,
) -> Layer:
    """The Huber loss of `d = abs(input - label)`, summed over each row.

    It is `d ** 2 / 2` up to `delta`, and `delta * (d - delta / 2)` from there.
    """
    layer = new_cost("huber_regression_cost", name, [input, label], None, coeff)
    return layer.define(lambda at: _huber(layers.abs(_errors(at, layer)), delta), layer_attr)


def smooth_l1_cost(
    input: Layer,
    label: Layer,
    name: str | None = None,
    coeff: float = 1.0,
    layer_attr: Extra | None = None,
) -> Layer:
    """`huber_regression_cost` of `input` and `label`, with a delta of 1."""
    layer = new_cost("smooth_l1_cost", name, [input, label], None, coeff)
    return layer.define(lambda at: _huber(layers.abs(_errors(at, layer)), 1.0), layer_attr)


def huber_classification_cost(
    input: Layer,
    label: Layer,
    name: str | None = None,
    coeff: float = 1.0,
    layer_attr: Extra | None = None,
) -> Layer:
    """A smooth hinge loss of one score a row, against a `label` of 0 or 1.

    With `m = input * (2 * label - 1)`, it is `max(1 - m, 0) ** 2`, or `-4 * m` where m is below -1.
    """
    layer = new_cost("huber_classification_cost", name, [input, label], None, coeff)
    layer.require_size(input, 1)

    def lower(at: NetworkBuilder) -> Variable:
        margin = at.rows(input) * (at.numbers(label) * 2 - 1)
        return _huber(layers.relu(1 - margin), 2.0) * 2

    return layer.define(lower, layer_attr)


def _cross_entropy(layer: Layer, weight: Layer | None, extra: Extra | None) -> Layer:
    input, label = layer.parents[:2]
    return layer.define(
        lambda at: weighted(at, layers.cross_entropy(at.rows(input), at.ids(label)), weight), extra
    )


def cross_entropy_cost(
    input: Layer,
    label: Layer,
    name: str | None = None,
    coeff: float = 1.0,
    weight: Layer | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """`-log(input[label])` for each row.

    Args:
        input: Probabilities, with a column for each class.
        label: Integers.
        weight: A layer of size 1, with a factor for each row's cost.
    """
    layer = new_cost("cross_entropy", name, [input, label], weight, coeff)
    return _cross_entropy(layer, weight, layer_attr)


def cross_entropy_with_selfnorm_cost(
    input: Layer,
    label: Layer,
    name: str | None = None,
    coeff: float = 1.0,
    softmax_selfnorm_alpha: float = 0.1,
    layer_attr: Extra | None = None,
) -> Layer:
    """`-log(input[label] / Z) + alpha * log(Z) ** 2`, where Z is the sum of a positive row.

    Args:
        softmax_selfnorm_alpha: alpha, which pulls Z towards 1.
    """
    layer = new_cost("cross_entropy_with_selfnorm", name, [input, label], None, coeff)

    def lower(at: NetworkBuilder) -> Variable:
        rows = at.rows(input)
        log_sum = layers.log(row_sums(rows))
        penalty = layers.square(log_sum) * float(softmax_selfnorm_alpha)
        return layers.cross_entropy(rows, at.ids(label)) + log_sum + penalty

    return layer.define(lower, layer_attr)


def classification_cost(
    input: Layer,
    label: Layer,
    weight: Layer | None = None,
    name: str | None = None,
    evaluator: Callable[..., Any] | list[Callable[..., Any]] | None = classification_error,
    layer_attr: Extra | None = None,
    coeff: float = 1.0,
) -> Layer:
    """`cross_entropy_cost` of a Softmax layer, which also reports the share of wrong rows.

    Args:
        input: A layer with `act=Softmax()`.
        label: Integers.
        weight: A layer of size 1, with a factor for each row's cost.
        evaluator: A function of `paddle.v2.evaluator`, a list of them, or None. The default's
            result is `event.metrics["classification_error_evaluator"]`.

    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> label = layer.data("label", data_type.integer_value(3))
    >>> layer.classification_cost(layer.fc(x, 3, paddle.activation.Softmax()), label).size
    1
    """
    layer = new_cost("cost", name, [input, label], weight, coeff)
    is_softmax = input.activation and input.activation.name == "softmax"
    layer.require(is_softmax, f"{input.name!r} must have act=Softmax()")
    for add in as_list(evaluator):
        add(name=f"{add.__name__}_evaluator", input=input, label=label, weight=weight)
    return _cross_entropy(layer, weight, layer_attr)


def multi_binary_label_cross_entropy_cost(
    input: Layer,
    label: Layer,
    name: str | None = None,
    coeff: float = 1.0,
    layer_attr: Extra | None = None,
) -> Layer:
    """`-sum(label * log(input) + (1 - label) * log(1 - input))` for each row.

    Args:
        input: Probabilities, as from a Sigmoid.
        label: Dense or sparse rows of the same size, or integers, which count as one-hot rows.
    """
    layer = new_cost("multi_binary_label_cross_entropy", name, [input, label], None, coeff)
    if label.kind != DataType.Index:
        layer.require_size(label, input.size)

    def lower(at: NetworkBuilder) -> Variable:
        is_integer = label.kind == DataType.Index
        truth = layers.one_hot(at.ids(label), input.size) if is_integer else at.numbers(label)
        if logits := at.fields[input].get("before_sigmoid"):
            return row_sums(layers.sigmoid_cross_entropy_with_logits(logits, truth))
        yes, no = (layers.log(p + TINY) for p in (at.rows(input), 1 - at.rows(input)))
        return -row_sums(yes * truth + no * (1 - truth))

    return layer.define(lower, layer_attr)


def sum_cost(input: Layer, name: str | None = None, layer_attr: Extra | None = None) -> Layer:
    """The sum of each row."""
    layer = new_cost("sum_cost", name, [input], None)
    return layer.define(lambda at: row_sums(at.rows(input)), layer_attr)


def rank_cost(
    left: Layer,
    right: Layer,
    label: Layer,
    weight: Layer | None = None,
    name: str | None = None,
    coeff: float = 1.0,
    layer_attr: Extra | None = None,
) -> Layer:
    """The logistic loss that `left` ranks above `right`. As in v2, `coeff` has no effect.

    With `d = left - right`, it is `log(1 + exp(d)) - label * d`.

    Args:
        left, right: Scores, of size 1.
        label: The probability that `left` ranks higher, such as 1, 0 or 0.5.
        weight: A layer of size 1, with a factor for each row's cost.
    """
    layer = new_cost("rank_cost", name, [left, right, label], weight)
    layer.require_size(left, 1)
    layer.require_size(right, 1)

    def lower(at: NetworkBuilder) -> Variable:
        lead = at.rows(left) - at.rows(right)
        cost = layers.sigmoid_cross_entropy_with_logits(lead, at.numbers(label))
        return weighted(at, cost, weight)

    return layer.define(lower, layer_attr)


def lambda_cost(
    input: Layer,
    score: Layer,
    name: str | None = None,
    NDCG_num: int = 5,
    max_sort_size: int = -1,
    layer_attr: Extra | None = None,
) -> Layer:
    """LambdaRank on lists with relevance `score`. Its value is the list's NDCG, so it rises.

    Args:
        input: Sequences of predicted scores, of size 1. Each sequence is one list.
        NDCG_num: How many of the top items NDCG counts.
        max_sort_size: A pair gives a gradient only if it has one of this many most relevant items.
            -1 takes all pairs.
    """
    layer = new_cost("lambda_cost", name, [input, score], None)
    layer.require_sequence(input)
    layer.require_size(input, 1)
    settings = {"ndcg_num": NDCG_num, "max_sort_size": max_sort_size}
    return layer.define(
        lambda at: emit(
            "v2_lambda_rank", X=at.rows(input), Relevance=at.numbers(score), **settings
        ),
        layer_attr,
    )
