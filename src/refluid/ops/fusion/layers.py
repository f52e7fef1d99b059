"""An operator joined to the activation or the pooling after it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from refluid.core.dtypes import floats, ints
from refluid.core.primitive import operator
from refluid.core.shapes import product, require_shape
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.math.elementwise import aligned, broadcast_shape
from refluid.ops.math.named_activations import ACTIVATIONS
from refluid.ops.nn.embedding import lookup_table_v2
from refluid.ops.sequence.segments import segment_sum
from refluid.ops.sequence.windows import sequence_conv

_BINARY: dict[str, Callable[..., Tensor]] = {
    "elementwise_add": torch.add,
    "elementwise_mul": torch.mul,
}
_UNARY = ("relu", "scale", "sigmoid", "tanh")


def _elemwise_activation_shape(
    x: VarSpec, y: VarSpec, *, functor_list: Sequence[str], axis: int
) -> tuple[VarSpec, VarSpec]:
    kinds = [(name in _BINARY, name in _UNARY) for name in functor_list]
    fits = sorted(kinds) == [(False, True), (True, False)]
    require(fits, f"functor_list needs one of {', '.join(_BINARY)} and one of {', '.join(_UNARY)}")
    out = broadcast_shape(floats(x), y, axis=axis)
    return out, y if functor_list[0] in _BINARY else out


@operator("X, Y -> Out, IntermediateOut", infer=_elemwise_activation_shape, lod_from={"Out": "X"})
def fused_elemwise_activation(
    x: Tensor, y: Tensor, *, functor_list: Sequence[str], axis: int = -1, scale: float = 0.0
) -> tuple[Tensor, Tensor]:
    """`binary(x, unary(y))` or `unary(binary(x, y))`, outermost first, and the inner result."""
    outer, inner = functor_list

    def unary(name: str, values: Tensor) -> Tensor:
        return values * scale if name == "scale" else ACTIVATIONS[name](values)

    if outer in _BINARY:
        between = unary(inner, y)
        return _BINARY[outer](*aligned(x, between, axis)), between.detach()
    between = _BINARY[inner](*aligned(x, y, axis))
    return unary(outer, between), between.detach()


def _embedding_pool_shape(table: VarSpec, ids: VarSpec) -> VarSpec:
    require_shape("W", floats(table).shape, (-1, -1))
    require(ints(ids).shape[-1] in (1, -1), "the last axis of Ids must be 1")
    return table.with_shape(-1, product([*ids.shape[1:], table.shape[1]]))


@operator(
    "W, Ids -> Out", infer=_embedding_pool_shape, no_grad=["Ids"], refuses={"combiner": "sum"}
)
def fused_embedding_seq_pool(
    table: Tensor, ids: Ragged, *, is_sparse: bool = False, padding_idx: int = -1
) -> Tensor:
    """The sum of each sequence's embeddings. Those of several ids in a row stand side by side."""
    rows = lookup_table_v2(table, ids.rows, is_sparse=is_sparse, padding_idx=padding_idx)
    return segment_sum(rows.flatten(1), level=ids.sequences)


def _seqconv_shape(x: VarSpec, weight: VarSpec, bias: VarSpec, *, context_length: int) -> VarSpec:
    require_shape("X", floats(x).shape, (-1, -1))
    require_shape("Filter", weight.shape, (product([context_length, x.shape[1]]), -1))
    require_shape("Bias, flattened,", [product(bias.shape)], weight.shape[1:])
    return x.with_shape(x.shape[0], weight.shape[1])


@operator(
    "X, Filter, Bias -> Out",
    infer=_seqconv_shape,
    lod_from="X",
    scratch=["ColMat"],
    refuses={"contextStride": 1},
)
def fusion_seqconv_eltadd_relu(
    x: Ragged, weight: Tensor, bias: Tensor, *, context_length: int, context_start: int = 0
) -> Tensor:
    """`relu(sequence_conv(x) + bias)`."""
    out = sequence_conv(x, None, weight, context_length=context_length, context_start=context_start)
    return (out + bias.flatten()).relu()
