"""The checks that 1.8.5 leaves to the run, where a declared shape may differ from the real one."""

from collections.abc import Iterator, Mapping

from refluid.ir import VarSpec

_COMPARISONS = {"equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"}
# Operators that take any declared rank, and those that take any declared sizes.
_ANY_RANK = _COMPARISONS | {
    *("auc", "cumsum", "gru", "hierarchical_sigmoid", "maxout", "multiclass_nms"),
    *("multiclass_nms2", "nce", "sequence_softmax"),
}
_ANY_SIZES = _ANY_RANK | {
    *("accuracy", "add_position_encoding", "bpr_loss", "box_coder", "conv2d_transpose"),
    *("conv3d_transpose", "crop", "expand_as", "layer_norm", "lstm", "lstm_unit", "lstmp"),
    *("one_hot", "precision_recall", "row_conv", "sample_logits", "scatter", "sequence_slice"),
    *("squeeze", "squeeze2", "temporal_shift", "top_k", "multiplex"),
}
# The same, but only if some size, such as that of the batch, is unknown.
_ANY_RANK_IF_UNKNOWN = {"cos_sim", "log_loss", "smooth_l1_loss"}
_ANY_SIZES_IF_UNKNOWN = _ANY_RANK_IF_UNKNOWN | {
    *("huber_loss", "sigmoid_cross_entropy_with_logits"),
}


def weakened(op_type: str, hints: Mapping[str, VarSpec]) -> Iterator[dict[str, VarSpec]]:
    """Other specs to try for the variables whose shapes are hints, the least changed first."""
    unknown = any(-1 in spec.shape for spec in hints.values())
    if not (op_type in _ANY_SIZES or (unknown and op_type in _ANY_SIZES_IF_UNKNOWN)):
        return
    for name, spec in reversed(list(hints.items())):
        for axis in range(spec.rank):
            yield {name: spec.with_shape(*spec.shape[:axis], -1, *spec.shape[axis + 1 :])}
    yield {name: spec.with_shape(*[-1] * spec.rank) for name, spec in hints.items()}
    if op_type in _ANY_RANK or op_type in _ANY_RANK_IF_UNKNOWN:
        for rank in (2, 3, 4, 1):
            for name, spec in reversed(list(hints.items())):
                yield {name: spec.with_shape(*[-1] * rank)}
