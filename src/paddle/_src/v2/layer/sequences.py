"""Layers that pool, spread, join and cut sequences."""

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.activation import Base, Linear
from paddle._src.v2.attr import Extra
from paddle._src.v2.builder import NetworkBuilder, outer_sequences
from paddle._src.v2.config_base import Bias, Layer, new_layer
from paddle._src.v2.pooling import BasePool, Max

__all__ = [
    "AggregateLevel",
    "ExpandLevel",
    "expand",
    "first_seq",
    "kmax_seq_score",
    "last_seq",
    "pooling",
    "seq_concat",
    "seq_reshape",
    "seq_slice",
    "sub_nested_seq",
    "sub_seq",
]


class AggregateLevel:
    """Pool each whole sequence, or each sub-sequence of a nested one."""

    TO_NO_SEQUENCE = EACH_TIMESTEP = "non-seq"
    TO_SEQUENCE = EACH_SEQUENCE = "seq"


class ExpandLevel:
    """Spread a row over each whole sequence, or over each sub-sequence of a nested one."""

    FROM_NO_SEQUENCE = FROM_TIMESTEP = "non-seq"
    FROM_SEQUENCE = "seq"


def _by_sub_sequence(layer: Layer, sequences: Layer, level: str) -> bool:
    layer.require_sequence(sequences)
    layer.require(level in ("non-seq", "seq"), f"the level is 'non-seq' or 'seq', not {level!r}")
    layer.require(
        level == "non-seq" or sequences.level == 2,
        f"the sub-sequence level needs nested sequences, but {sequences.name!r} has plain ones",
    )
    return level == "seq"


def _pooled(
    layer: Layer, how: str, agg_level: str, stride: int, extra: Extra | None, bias: Bias = None
) -> Layer:
    (input,) = layer.parents
    inner = _by_sub_sequence(layer, input, agg_level)
    layer.require(
        stride <= 0 or input.level == 1,
        f"a stride needs plain sequences, but {input.name!r} has nested ones",
    )
    layer.level = int(inner or stride > 0)

    def lower(at: NetworkBuilder) -> Variable:
        x = at.rows(input) if inner else outer_sequences(at.rows(input))
        if stride > 0:
            x = emit("v2_windows", X=x, stride=stride, from_end=how == "first")
        return emit("v2_max_index", X=x) if how == "index" else layers.sequence_pool(x, how)

    return layer.define(lower, extra, bias)


def pooling(
    input: Layer,
    pooling_type: BasePool | None = None,
    name: str | None = None,
    bias_attr: Bias = None,
    agg_level: str = AggregateLevel.TO_NO_SEQUENCE,
    stride: int = -1,
    layer_attr: Extra | None = None,
) -> Layer:
    """Reduce each sequence, sub-sequence or window of `stride` rows to one row, by default its max.

    An empty sequence gives zeros, and has no windows.

    Args:
        pooling_type: `pooling.Max()`, `Avg()`, `Sum()` or `SquareRootN()`.
        bias_attr: True or a `Param` adds a bias.
        agg_level: `AggregateLevel.TO_SEQUENCE` pools each sub-sequence of a nested sequence.
        stride: If positive, each plain sequence becomes a sequence of its pooled windows.

    >>> numbers = layer.data("numbers", data_type.dense_vector_sequence(1))
    >>> sums = layer.pooling(numbers, paddle.pooling.Sum())
    >>> paddle.infer(sums, paddle.parameters.create(sums), [([[1], [2]],), ([[5]],)]).ravel()
    array([3., 5.], dtype=float32)
    """
    layer, pool = new_layer("seq_pooling", name, input), pooling_type or Max()
    how = getattr(pool, "of_sequences", None)
    if not how:
        raise TypeError(f"{layer.name}: pooling_type is Max(), Avg(), Sum() or SquareRootN()")
    if pool.output_max_index:
        layer.require(not bias_attr, "output_max_index takes no bias")
        how, layer.layer_type = "index", "max_index"
    return _pooled(layer, how, agg_level, stride, layer_attr, bias_attr)


def last_seq(
    input: Layer,
    name: str | None = None,
    agg_level: str = AggregateLevel.TO_NO_SEQUENCE,
    stride: int = -1,
    layer_attr: Extra | None = None,
) -> Layer:
    """The last row of each sequence, sub-sequence or window of `stride` rows.

    `agg_level` and `stride` choose among those, as in `pooling`.

    >>> numbers = layer.data("numbers", data_type.dense_vector_sequence(1))
    >>> last = layer.last_seq(numbers)
    >>> paddle.infer(last, paddle.parameters.create(last), [([[1], [2]],), ([[5]],)]).ravel()
    array([2., 5.], dtype=float32)
    """
    return _pooled(new_layer("last_seq", name, input), "last", agg_level, stride, layer_attr)


def first_seq(
    input: Layer,
    name: str | None = None,
    agg_level: str = AggregateLevel.TO_NO_SEQUENCE,
    stride: int = -1,
    layer_attr: Extra | None = None,
) -> Layer:
    """The first row of each sequence, sub-sequence or window. Windows count from the end.

    `agg_level` and `stride` choose among those, as in `pooling`.
    """
    return _pooled(new_layer("first_seq", name, input), "first", agg_level, stride, layer_attr)


def expand(
    input: Layer,
    expand_as: Layer,
    name: str | None = None,
    bias_attr: Bias = False,
    expand_level: str = ExpandLevel.FROM_NO_SEQUENCE,
    layer_attr: Extra | None = None,
) -> Layer:
    """Repeat each row for every row of its sequence, or sub-sequence, in `expand_as`.

    Args:
        bias_attr: True or a `Param` adds a bias.
        expand_level: `ExpandLevel.FROM_SEQUENCE` if `input` has a row for each sub-sequence. By
            default it has one for each sample.

    >>> state = layer.data("state", data_type.dense_vector(1))
    >>> words = layer.data("words", data_type.integer_value_sequence(100))
    >>> spread = layer.expand(state, words)
    >>> paddle.infer(spread, paddle.parameters.create(spread), [([7], [0, 1, 2])]).ravel()
    array([7., 7., 7.], dtype=float32)
    """
    layer = new_layer("expand_layer", name, [input, expand_as])
    inner = _by_sub_sequence(layer, expand_as, expand_level)
    layer.level = expand_as.level

    def lower(at: NetworkBuilder) -> Variable:
        like = at.any(expand_as)
        return layers.sequence_expand_as(at.rows(input), like if inner else outer_sequences(like))

    return layer.define(lower, layer_attr, bias_attr)


def seq_concat(
    a: Layer,
    b: Layer,
    act: Base | None = None,
    name: str | None = None,
    layer_attr: Extra | None = None,
    bias_attr: Bias = None,
) -> Layer:
    """Each sequence of `a`, followed by its sequence of `b`.

    By default there is no bias.
    """
    layer = new_layer("seqconcat", name, [a, b], act=act or Linear())
    layer.require_sequence(a)
    layer.require_sequence(b)
    layer.require_size(b, a.size)
    layer.level = 1
    return layer.define(
        lambda at: layers.sequence_concat([outer_sequences(at.rows(x)) for x in (a, b)]),
        layer_attr,
        bias_attr,
    )


def seq_reshape(
    input: Layer,
    reshape_size: int,
    act: Base | None = None,
    name: str | None = None,
    layer_attr: Extra | None = None,
    bias_attr: Bias = None,
) -> Layer:
    """Cut the values of each sequence into rows of `reshape_size`.

    By default there is no bias. As in v2, `act` has no effect.
    """
    layer = new_layer("seqreshape", name, input, reshape_size)
    layer.require_sequence(input)
    layer.level = 1
    return layer.define(
        lambda at: layers.sequence_reshape(outer_sequences(at.rows(input)), layer.size),
        layer_attr,
        bias_attr,
    )


def kmax_seq_score(input: Layer, name: str | None = None, beam_size: int = 1) -> Layer:
    """The places of the `beam_size` highest scores of each sequence or sub-sequence, then -1."""
    layer = new_layer("kmax_seq_score_layer", name, input, beam_size)
    layer.require_sequence(input)
    layer.require_size(input, 1)
    layer.level = 0
    return layer.define(lambda at: emit("v2_kmax_scores", X=at.rows(input), beam_size=layer.size))


def sub_nested_seq(input: Layer, selected_indices: Layer, name: str | None = None) -> Layer:
    """From each nested sequence, the sub-sequences that its row of `selected_indices` names.

    A row's indices stop at its first -1, as those of `kmax_seq_score` do.
    """
    layer = new_layer("sub_nested_seq_layer", name, [input, selected_indices])
    _by_sub_sequence(layer, input, "seq")
    return layer.define(
        lambda at: emit("v2_sub_sequences", X=at.rows(input), Index=at.numbers(selected_indices))
    )


def seq_slice(
    input: Layer, starts: Layer | None, ends: Layer | None, name: str | None = None
) -> Layer:
    """Cut from each sequence or sub-sequence a new one for each start and inclusive end.

    Args:
        starts, ends: A row of places for each sequence. One of the two may be None, for the
            sequence's own start or end.
    """
    bounds = {slot: x for slot, x in (("Starts", starts), ("Ends", ends)) if x}
    layer = new_layer("seq_slice_layer", name, [input, *bounds.values()])
    layer.require_sequence(input)
    layer.require(
        len({x.size for x in bounds.values()}) == 1, "give starts, ends or as many of both"
    )
    layer.level = input.level
    return layer.define(
        lambda at: emit(
            "v2_slices", X=at.rows(input), **{slot: at.numbers(x) for slot, x in bounds.items()}
        )
    )


def sub_seq(
    input: Layer,
    offsets: Layer,
    sizes: Layer,
    act: Base | None = None,
    bias_attr: Bias = None,
    name: str | None = None,
) -> Layer:
    """From each sequence, `sizes` rows that start at `offsets`. Each is one integer a sample.

    By default there is no bias.
    """
    layer = new_layer("sub_seq", name, [input, offsets, sizes], act=act)
    layer.require_sequence(input)
    layer.level = 1

    def lower(at: NetworkBuilder) -> Variable:
        out = layers.sequence_slice(outer_sequences(at.rows(input)), at.ids(offsets), at.ids(sizes))
        out.desc.set_lod_level(1)  # Fluid does not declare the sequences that it makes.
        return out

    return layer.define(lower, bias=bias_attr)
