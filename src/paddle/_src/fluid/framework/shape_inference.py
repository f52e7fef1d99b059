"""Shape inference at build time. As in 1.8.5, some checks are left to the run."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from refluid.core.primitive import Primitive
from refluid.errors import EnforceNotMet
from refluid.ir import VarDesc, VarSpec

Slots = Mapping[str, list[VarDesc]]
_SHAPE_ERRORS = (EnforceNotMet, IndexError, ValueError)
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


def infer_outputs(
    op: Primitive, read: Slots, written: Slots, attrs: Mapping[str, Any], hints: Collection[str]
) -> dict[str, list[VarSpec]]:
    """What each output will hold, as far as is known. Nothing checks the shapes of the `hints`."""
    op.check_input_slots(list(read))
    attrs = op.decode_attrs(attrs)
    slots = [(s, (written if s.previous else read).get(s.name, [])) for s in op.inputs]
    for slot, group in slots:
        if len(group) > 1 and not slot.many:
            raise ValueError(f"{slot.name} takes one variable, not {len(group)}")
    if op.declares is None:
        return {}

    def apply_rule(changed: Mapping[str, VarSpec]) -> dict[str, Any]:
        arguments: list[Any] = []
        for slot, group in slots:
            specs = [changed.get(var.name, var.spec) for var in group]
            arguments.append((specs if slot.many else specs[0]) if specs else None)
        found = op.output_specs(arguments, attrs, declared=True)
        groups = (each if isinstance(each, list) else [each] if each else [] for each in found)
        return dict(zip((slot.name for slot in op.outputs), groups))

    try:
        return apply_rule({})
    except _SHAPE_ERRORS as error:
        inputs = [var for slot in op.inputs for var in read.get(slot.name, ())]
        if any(not var.spec.shape for var in inputs):
            return {}  # An input has no declared shape, so the checks wait for the run.
        for changed in _weakened(op.name, {v.name: v.spec for v in inputs if v.name in hints}):
            with suppress(*_SHAPE_ERRORS):
                return apply_rule(changed)
        if isinstance(error, EnforceNotMet):
            raise
        raise EnforceNotMet("an input has the wrong number of axes") from error


def declare_outputs(specs: Mapping[str, list[VarSpec]], written: Slots) -> None:
    for slot, group in written.items():
        inferred = specs.get(slot, [])
        if inferred and len(inferred) != len(group):
            raise ValueError(f"{slot} takes {len(inferred)} variables, not {len(group)}")
        for var, spec in zip(group, inferred):
            var.spec = spec


def _weakened(op_type: str, hints: Mapping[str, VarSpec]) -> Iterator[dict[str, VarSpec]]:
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
