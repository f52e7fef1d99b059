"""Which operators treat each sample by itself, so that one call can serve all places."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from math import prod
from typing import Any, NamedTuple

from refluid.core.primitive import Primitive, Tag
from refluid.core.signatures import apply_rule
from refluid.ir import VarSpec


class Samples(NamedTuple):
    """Rows in the order of the samples: under `depth` levels of LoD, or else `rows` for each."""

    depth: int = 0
    rows: int = 1


class Other(Enum):
    # One number for each place, such as its mean loss.
    PLACES = auto()
    # What a DynamicRNN holds: the samples by falling length, which mixes the places.
    SORTED = auto()
    # What depends on the length of the longest sequence. It can only run that loop.
    STEPS = auto()


# How the places' values lie in one tensor.
Layout = Samples | Other


class Rule(NamedTuple):
    """The `slots` hold samples, and other inputs are shared. `when` is called as a shape rule."""

    slots: Sequence[str]
    when: Callable[..., object] = lambda: True
    # Inputs with a row for each sequence, and whether the outputs are such.
    by_sequence: Sequence[str] = ()
    pools: bool = False


def _inner(x: VarSpec, *axes: int) -> bool:
    return bool(axes and x.rank) and all(axis % x.rank for axis in axes)


def _matrix(x: VarSpec) -> bool:
    return x.rank > 1


def _on_inner_axis(x: VarSpec, *, axis: int) -> bool:
    return _inner(x, axis)


def _on_inner_axes(x: VarSpec, *, axes: Sequence[int]) -> bool:
    return _inner(x, *axes)


def _reduces_inner(x: VarSpec, *, dim: Sequence[int], reduce_all: bool) -> bool:
    return _inner(x, *dim) and not reduce_all


_RULES_BY_NAMES = {
    "assign cast clip pow prelu label_smooth": Rule(["X"]),
    "pool2d pool3d lrn pad2d maxout group_norm instance_norm affine_channel": Rule(["X"]),
    "bilinear_interp nearest_interp one_hot_v2": Rule(["X"]),
    "conv2d depthwise_conv2d conv2d_transpose conv3d": Rule(["Input"]),
    "top_k one_hot": Rule(["X"], _matrix),
    "log_softmax arg_max norm split": Rule(["X"], _on_inner_axis),
    "flatten flatten2": Rule(["X"], lambda *, axis: axis == 1),
    "squeeze squeeze2": Rule(["X"], _on_inner_axes),
    "unsqueeze unsqueeze2": Rule(["X"], lambda *, axes: min(axes, default=0) > 0),
    "slice": Rule(["Input"], _on_inner_axes),
    "transpose transpose2": Rule(["X"], lambda *, axis: axis[0] == 0),
    "concat": Rule(["X"], lambda parts, *, axis: _inner(parts[0], axis)),
    "stack": Rule(["X"], lambda parts, *, axis: axis % (parts[0].rank + 1)),
    "reduce_sum reduce_mean reduce_max reduce_min": Rule(["X"], _reduces_inner),
    "mul": Rule(["X"], lambda x, *, x_num_col_dims: 0 < x_num_col_dims < x.rank),
    "layer_norm": Rule(["X"], lambda *, begin_norm_axis: begin_norm_axis > 0),
    "dropout": Rule(["X"], lambda x, seed, *, is_test, fix_seed: is_test or not (seed or fix_seed)),
    "fill_constant_batch_size_like": Rule(
        ["Input"], lambda *, input_dim_idx, output_dim_idx: input_dim_idx == output_dim_idx == 0
    ),
    "softmax_with_cross_entropy": Rule(["Logits", "Label"], _on_inner_axis),
    "sigmoid_cross_entropy_with_logits": Rule(["X", "Label"], lambda *, normalize: not normalize),
    "log_loss": Rule(["Predicted", "Labels"]),
    "huber_loss cos_sim": Rule(["X", "Y"], _matrix),
    "gru_unit": Rule(["Input", "HiddenPrev"]),
    "lstm_unit": Rule(["X", "C_prev"]),
    "sequence_conv sequence_softmax sequence_reverse row_conv": Rule(["X"]),
    "sequence_pool": Rule(["X"], pools=True),
    "sequence_expand_as": Rule(["Y"], by_sequence=["X"]),
    "gru lstm lstmp": Rule(["Input"], by_sequence=["H0", "C0"]),
    "linear_chain_crf": Rule(["Emission", "Label"], lambda x, w, y, length: not length, pools=True),
    "crf_decoding": Rule(["Emission", "Label"], lambda x, w, y, length: not length),
}
_RULES = {name: rule for names, rule in _RULES_BY_NAMES.items() for name in names.split()}
# The steps of a DynamicRNN: the inputs that are sorted, and those that are in the batch's order.
_SORTING = {
    "lod_tensor_to_array": (["RankTable"], ["X"]),
    "reorder_lod_tensor_by_rank": (["RankTable"], ["X"]),
    "shrink_rnn_memory": (["X", "RankTable"], []),
    "read_from_array": (["X"], []),
    "write_to_array": (["X"], []),
    "sequence_expand": (["X", "Y"], []),
}
_COMPARISONS = ("less_than", "less_equal", "greater_than", "greater_equal", "equal", "not_equal")


def output_layout(
    op: Primitive,
    specs: Sequence[Any],
    attrs: Mapping[str, Any],
    given: Mapping[str, Sequence[Layout | None]],
) -> Layout | None:
    """The layout of the outputs of one call for all places, or None if it would mix them.

    `given` has the layouts in each filled slot, and None for a value that the places share.
    """
    batched = {slot: layouts for slot, layouts in given.items() if any(layouts)}
    if any(len(set(layouts)) > 1 for layouts in batched.values()):
        return None
    layouts = {slot: each[0] for slot, each in batched.items()}
    if found := _recurrence_layout(op, attrs, layouts):
        return found
    rule = _rule(op, specs, attrs, list(layouts))
    if not rule or op.sized_by & given.keys() or not apply_rule(rule.when, specs, attrs):
        return None
    if layouts.keys() != given.keys() & {*rule.slots, *rule.by_sequence}:
        return None
    layout, *others = (layouts[slot] for slot in rule.slots if slot in layouts)
    if any(each != layout for each in others) or layout is Other.STEPS:
        return None
    if layout is Other.PLACES:
        return layout if Tag.POINTWISE in op.tags or _is_elementwise(op) else None
    sequences = {layouts[slot] for slot in rule.by_sequence if slot in layouts}
    if op.name.startswith("reshape"):
        if isinstance(layout, Samples):
            return _reshaped(layout, specs[0], attrs["shape"])
        return _reshaped(Samples(1), specs[0], attrs["shape"]) and layout
    if not isinstance(layout, Samples):
        return layout if sequences <= {layout} else None
    if sequences and (layout.depth, sequences) != (1, {Samples()}):
        return None
    if rule.pools:
        keeps_lod = layout.depth == 1 or op.outputs[0].ragged
        return Samples(layout.depth - 1) if layout.depth and keeps_lod else None
    kept = (slot.ragged or op.lod_from.get(slot.name) in layouts for slot in op.outputs)
    return layout if not layout.depth or all(kept) else None


def _is_elementwise(op: Primitive) -> bool:
    return op.name.startswith("elementwise_") or op.name in (*_COMPARISONS, "sum")


def _rule(
    op: Primitive, specs: Sequence[Any], attrs: Mapping[str, Any], batched: list[str]
) -> Rule | None:
    if op.name in _RULES:
        return _RULES[op.name]
    if Tag.POINTWISE in op.tags or op.name == "sum":
        return Rule([op.inputs[0].name])
    if _is_elementwise(op):
        return Rule(batched) if _broadcasts_by_row(specs[0], specs[1], attrs, batched) else None
    if op.name == "matmul":
        x, y = specs[:2]
        if batched == ["X"]:
            return Rule(batched) if y.rank == 2 and x.rank > 1 + attrs["transpose_x"] else None
        return Rule(["X", "Y"]) if x.rank == y.rank > 2 else None
    if op.name in ("reshape", "reshape2"):
        return Rule(["X"])
    if op.name == "batch_norm":
        fixed = attrs["use_global_stats"] or (
            attrs["is_test"] and not attrs["trainable_statistics"]
        )
        return Rule(["X"]) if fixed else None
    slots = op.rowwise_rule and apply_rule(op.rowwise_rule, specs, attrs)
    return Rule(slots) if slots else None


def _broadcasts_by_row(
    x: VarSpec, y: VarSpec, attrs: Mapping[str, Any], batched: list[str]
) -> bool:
    """Whether the first axis of the result is that of the batched operands, and of no other."""
    rank, axis = max(x.rank, y.rank), attrs.get("axis", -1)
    if not (x.rank and y.rank) or (x.rank == y.rank and axis > 0):
        return False
    for slot, spec in ("X", x), ("Y", y):
        leads = spec.rank == rank or axis == 0
        if (not leads) if slot in batched else (leads and spec.shape[0] != 1):
            return False
    return True


def _reshaped(layout: Samples, x: VarSpec, shape: Sequence[int]) -> Samples | None:
    if shape[0] == 0:
        return layout
    sizes = [size or x.shape[axis] for axis, size in enumerate(shape) if axis]
    if shape[0] != -1 or min(*x.shape[1:], *sizes, 1, 1) < 1 or not x.rank:
        return None
    rows, rest = divmod(layout.rows * prod(x.shape[1:]), prod(sizes))
    return None if rest or (layout.depth and rows != 1) else Samples(layout.depth, rows)


def _recurrence_layout(
    op: Primitive, attrs: Mapping[str, Any], layouts: Mapping[str, Layout | None]
) -> Layout | None:
    ordered = [slot for slot, layout in layouts.items() if isinstance(layout, Samples)]
    by_length = {slot for slot, layout in layouts.items() if layout is Other.SORTED}
    if op.name == "lod_rank_table":
        return Other.SORTED if layouts == {"X": Samples(1)} and attrs["level"] == 0 else None
    if op.name == "max_sequence_len" and by_length:
        return Other.STEPS
    if op.name == "less_than" and layouts == {"Y": Other.STEPS}:
        return Other.STEPS
    if op.name == "array_to_lod_tensor" and by_length == {"X", "RankTable"}:
        return Samples(1)
    wanted_sorted, wanted_ordered = _SORTING.get(op.name, (["nothing"], []))
    fits = by_length == set(wanted_sorted) and ordered == wanted_ordered
    return Other.SORTED if fits and len(by_length) + len(ordered) == len(layouts) else None
