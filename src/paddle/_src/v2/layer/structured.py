"""Costs over whole sequences, and over many classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.losses.sampled_losses import alias_tables
from paddle._src.v2.attr import Extra, Param
from paddle._src.v2.builder import NetworkBuilder, outer_sequences, row_sums
from paddle._src.v2.config_base import Bias, Fields, Layer, new_layer, unless_refused
from paddle._src.v2.data_type import DataType
from paddle._src.v2.layer.basic import one_for_each
from paddle._src.v2.layer.costs import TINY, new_cost, weighted

__all__ = [
    "BeamInput",
    "crf",
    "crf_decoding",
    "cross_entropy_over_beam",
    "ctc",
    "hsigmoid",
    "nce",
    "warp_ctc",
]


def _chain(
    layer: Layer, size: int | None, attr: Param | None
) -> Callable[[NetworkBuilder], Fields]:
    """Declare a CRF's transitions. Gives the slots that both of its operators take."""
    input = layer.parents[0]
    layer.require_sequence(input)
    layer.require_size(input, size or input.size)
    transitions = layer.weight(0, [input.size + 2, input.size], attr)
    return lambda at: {
        "Emission": outer_sequences(at.rows(input)),
        "Transition": at.weight(transitions),
    }


def crf(
    input: Layer,
    label: Layer,
    size: int | None = None,
    weight: Layer | None = None,
    param_attr: Param | None = None,
    name: str | None = None,
    coeff: float = 1.0,
    layer_attr: Extra | None = None,
) -> Layer:
    """The negative log-likelihood of each sequence's tags in a linear-chain CRF.

    Args:
        input: Sequences of scores, with a column for each tag.
        label: Sequences of tags.
        size: If given, it must be the number of tags.
        weight: A layer of size 1, with a factor for each sequence's cost.
        param_attr: The `Param` of the transitions, [size + 2, size]: the scores of starting with
            each tag, those of ending with it, and then a row for each tag that is left.

    >>> rows = layer.data("rows", data_type.dense_vector_sequence(12))
    >>> tags = layer.data("tags", data_type.integer_value_sequence(12))
    >>> cost = layer.crf(rows, tags, param_attr=paddle.attr.Param(name="transitions"))
    >>> paddle.parameters.create(cost).get_shape("transitions")
    (14, 12)
    """
    layer = new_cost("crf_layer", name, [input, label], weight, coeff)
    slots, layer.level = _chain(layer, size, param_attr), 0

    def lower(at: NetworkBuilder) -> Variable:
        cost = emit("linear_chain_crf", **slots(at), Label=outer_sequences(at.ids(label)))
        return weighted(at, cost, weight)

    return layer.define(lower, layer_attr)


def crf_decoding(
    input: Layer,
    size: int,
    label: Layer | None = None,
    param_attr: Param | None = None,
    name: str | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """The best tags, as 'id'. With a label, its 'value' is 1 where a tag is wrong.

    Give it the `Param(name=...)` of the `crf` layer, so that they share their transitions.

    Args:
        input: Sequences of scores, with `size` columns: one for each tag.
        label: Sequences of the true tags.
    """
    layer = new_layer("crf_decoding_layer", name, [input, *as_list(label)], 1 if label else size)
    slots, layer.kind = _chain(layer, size, param_attr), DataType.Index

    def lower(at: NetworkBuilder) -> Fields:
        path = emit("crf_decoding", **slots(at))
        if not label:
            return {"id": path}
        return {"id": path, "value": layers.cast(path != at.ids(label), "float32")}

    return layer.define(lower, layer_attr)


def ctc(
    input: Layer,
    label: Layer,
    size: int | None = None,
    name: str | None = None,
    norm_by_times: bool = False,
    layer_attr: Extra | None = None,
) -> Layer:
    """The CTC loss of each sequence of probabilities, whose last column is the blank.

    `norm_by_times` divides the gradient by the number of steps, and leaves the loss as it is.

    Args:
        label: Sequences of integers, without blanks.
        size: The number of classes with the blank, by default `label.size + 1`.
    """
    layer = new_cost("ctc_layer", name, [input, label], None)
    layer.require_sequence(input)
    layer.require_sequence(label)
    layer.require_size(input, size or label.size + 1)
    layer.level = 0

    def lower(at: NetworkBuilder) -> Variable:
        tokens = layers.cast(outer_sequences(at.ids(label)), "int32")
        if logits := at.fields[input].get("before_softmax"):
            return layers.warpctc(outer_sequences(logits), tokens, input.size - 1, norm_by_times)
        rows = outer_sequences(at.rows(input)) + TINY
        loss = layers.warpctc(layers.log(rows), tokens, input.size - 1, norm_by_times)
        # warpctc divides each row by its sum, which this takes back.
        logs = layers.lod_reset(layers.log(row_sums(rows)), rows)
        excess = layers.sequence_pool(logs, "sum")
        if not norm_by_times:
            return loss - excess
        mean = layers.sequence_pool(logs, "average")
        rest = excess - mean
        rest.stop_gradient = True
        return loss - mean - rest

    return layer.define(lower, layer_attr)


def warp_ctc(
    input: Layer,
    label: Layer,
    size: int | None = None,
    name: str | None = None,
    blank: int = 0,
    norm_by_times: bool = False,
    layer_attr: Extra | None = None,
) -> Layer:
    """The CTC loss of each sequence of scores, which have not been through a softmax.

    Args:
        blank: The column of the blank.

    The other arguments are as in `ctc`.
    """
    layer = new_cost("warp_ctc_layer", name, [input, label], None)
    layer.require_sequence(input)
    layer.require_sequence(label)
    layer.require_size(input, size or label.size + 1)
    layer.level = 0

    def lower(at: NetworkBuilder) -> Variable:
        tokens = layers.cast(outer_sequences(at.ids(label)), "int32")
        return layers.warpctc(outer_sequences(at.rows(input)), tokens, blank, norm_by_times)

    return layer.define(lower, layer_attr)


@dataclass
class BeamInput:
    """One stage of a search: scores, the `kmax_seq_score` of them, and the right place.

    Args:
        candidate_scores: Sequences of size 1.
        selected_candidates: The places that the beam kept.
        gold: For each sample, the integer place of the right candidate.
    """

    candidate_scores: Layer
    selected_candidates: Layer
    gold: Layer


def cross_entropy_over_beam(input: Any, name: str | None = None) -> Layer:
    """The cross entropy of the right path among all that a search in stages kept.

    A later stage scores one sub-sequence for each candidate that the stage before it selected.

    Args:
        input: A `BeamInput`, or a list with one for each stage.
    """
    stages = [(x.candidate_scores, x.selected_candidates, x.gold) for x in as_list(input)]
    layer = new_cost("cross_entropy_over_beam", name, [x for each in stages for x in each], None)
    scores, selected, gold = zip(*stages)
    for each in scores:
        layer.require_sequence(each)
        layer.require_size(each, 1)
    layer.level = 0
    return layer.define(
        lambda at: emit(
            "v2_beam_cross_entropy",
            Scores=[at.rows(x) for x in scores],
            Selected=[at.rows(x) for x in selected],
            Gold=[at.ids(x) for x in gold],
        )
    )


def _class_rows(
    layer: Layer, inputs: list[Layer], rows: int, param_attr: Any, bias_attr: Bias
) -> Callable[[NetworkBuilder], tuple[Variable, Variable, Variable | None]]:
    """Declare a row of weights and a bias for each class or node. Inputs go side by side."""
    attrs = one_for_each(layer, param_attr, len(inputs))
    weights = [
        layer.weight(i, [rows, x.size], attr) for i, (x, attr) in enumerate(zip(inputs, attrs))
    ]
    bias = layer.bias_weight(unless_refused(bias_attr), [1, rows], [rows, 1])

    def joined(parts: list[Variable]) -> Variable:
        return layers.concat(parts, 1) if len(parts) > 1 else parts[0]

    return lambda at: (
        joined([at.rows(x) for x in inputs]),
        joined([at.weight(each) for each in weights]),
        at.weight(bias) if bias else None,
    )


def hsigmoid(
    input: Any,
    label: Layer,
    num_classes: int | None = None,
    name: str | None = None,
    bias_attr: Bias = None,
    param_attr: Any = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """The loss of the binary choices on each label's path through a complete tree.

    Args:
        input: A layer or a list of them. Each has weights of [num_classes - 1, its size].
        label: Integers.
        num_classes: By default `label.size`.

    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> label = layer.data("label", data_type.integer_value(3))
    >>> paddle.parameters.create(layer.hsigmoid(x, label, name="tree")).get_shape("_tree.w0")
    (2, 8)
    """
    layer = new_cost("hsigmoid", name, [*as_list(input), label], None)
    classes = num_classes or label.size
    layer.require(classes >= 2, "it needs at least two classes")
    operands = _class_rows(layer, as_list(input), classes - 1, param_attr, bias_attr)

    def lower(at: NetworkBuilder) -> Variable:
        slots = dict(zip(("X", "W", "Bias"), operands(at)))
        return emit("hierarchical_sigmoid", **slots, Label=at.ids(label), num_classes=classes)

    return layer.define(lower, layer_attr)


def nce(
    input: Any,
    label: Layer,
    num_classes: int | None = None,
    param_attr: Any = None,
    weight: Layer | None = None,
    num_neg_samples: int = 10,
    neg_distribution: Sequence[float] | None = None,
    name: str | None = None,
    bias_attr: Bias = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """The loss of telling each label from classes drawn evenly, or by `neg_distribution`.

    Args:
        input: A layer or a list of them. Each has weights of [num_classes, its size].
        label: Integers.
        num_classes: By default `label.size`.
        weight: A layer of size 1, with a factor for each row's cost.
        num_neg_samples: How many classes are drawn for each row.
        neg_distribution: A probability for each class.
    """
    layer = new_cost("nce_layer", name, [*as_list(input), label], weight)
    classes = num_classes or label.size
    operands = _class_rows(layer, as_list(input), classes, param_attr, bias_attr)
    tables = {} if neg_distribution is None else alias_tables(neg_distribution, classes)

    def lower(at: NetworkBuilder) -> Variable:
        cost = emit(
            "nce",
            **dict(zip(("Input", "Weight", "Bias"), operands(at))),
            **{slot: layers.assign(table) for slot, table in tables.items()},
            Label=at.ids(label),
            num_total_classes=classes,
            num_neg_samples=num_neg_samples,
            sampler=2 if tables else 0,
            is_sparse=at.training,
        )
        return weighted(at, cost, weight)

    return layer.define(lower, layer_attr)
