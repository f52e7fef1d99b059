"""Makes a recurrent layer one kernel call."""

from typing import Any

from refluid.compiler.graph import Node, Value
from refluid.compiler.pattern import Each, Op, PatternPass, Var
from refluid.core.interpreter import bind
from refluid.ops.rnn.recurrent import gru, gru_layer, lstm_layer

# The attributes of each recurrence, in the order that the kernels take them.
_SETTINGS = {
    "gru": ("is_reverse", "gate_activation", "activation", "origin_mode"),
    "lstm": (
        "is_reverse",
        "use_peepholes",
        "gate_activation",
        "cell_activation",
        "candidate_activation",
    ),
}
_PROJECTION = Op("fc", Input=Var("x"), in_num_col_dims=1, activation_type="").named("fc")


# A recurrence absorbs the fc before it, and concatenated ones over one input run at once.
fuse_recurrences = PatternPass("fuse_recurrences")


@fuse_recurrences.rewrites(Op("gru", "lstm", Input=_PROJECTION | Var("x")))
def _with_projection(root: Node, x: Value, fc: Node | None) -> Any:
    states = [root["H0"]] if root.op is gru else [root["H0"], root["C0"]]
    tensors = root["Weight"], root["Bias"], *states, fc and fc["W"], fc and fc["Bias"]
    settings = [tuple(root.attrs[name] for name in _SETTINGS[root.type])]
    layer = gru_layer if root.op is gru else lstm_layer
    return bind(layer, x, *([each] for each in tensors), settings=settings)


_LAYERS = Each(Op("gru_layer", "lstm_layer").named("layers"))


@fuse_recurrences.rewrites(
    Op("concat", X=_LAYERS, AxisTensor=None, axis=lambda axis: axis in (1, -1)), source="layers"
)
def _side_by_side(layers: list[Node]) -> Any:
    first = layers[0]
    if len({(each.op, each["X"], bool(w)) for each in layers for w in each["InputWeight"]}) > 1:
        return None
    slots = (slot.name for slot in first.op.inputs if slot.many)
    joined = ([value for layer in layers for value in layer[slot]] for slot in slots)
    settings = [each for layer in layers for each in layer.attrs["settings"]]
    return bind(first.op, first["X"], *joined, settings=settings)
