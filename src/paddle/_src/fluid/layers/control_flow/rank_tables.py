"""The parts that DynamicRNN is made of, for loops over sequences that are written by hand."""

from paddle._src.fluid.framework import Variable, unique_name
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.layers.arguments import check_kind
from paddle._src.fluid.layers.spellings import accepts_2018
from refluid.ir import VarType


def _named_like_a_layer(op_type: str, **arguments: object) -> Variable:
    layer = LayerHelper(op_type)
    out = layer.create_variable(name=unique_name.generate(op_type))
    return layer.emit(op_type, Out=out, **arguments)


@accepts_2018()
def lod_rank_table(x: Variable, level: int = 0) -> Variable:
    """The sequences at one `level` of the LoD of `x`, ranked from the longest to the shortest."""
    require_static("lod_rank_table")
    return _named_like_a_layer("lod_rank_table", X=x, level=level)


@accepts_2018()
def max_sequence_len(rank_table: Variable) -> Variable:
    """The length of the longest sequence in `rank_table`, as int64 of shape [1]."""
    # The misspelt name is in saved models.
    return LayerHelper("max_seqence_len").emit("max_sequence_len", RankTable=rank_table)


@accepts_2018()
def lod_tensor_to_array(x: Variable, table: Variable) -> Variable:
    """An array whose item t has element t of each sequence of `x` that is long enough.

    They are in the order of `table`, which `lod_rank_table` gave.
    """
    return _named_like_a_layer("lod_tensor_to_array", X=x, RankTable=table)


@accepts_2018()
def array_to_lod_tensor(x: Variable, table: Variable) -> Variable:
    """Join the array of time steps `x` into the sequences of `table`, in their old order."""
    return emit("array_to_lod_tensor", X=x, RankTable=table)


@accepts_2018()
def shrink_memory(x: Variable, i: Variable, table: Variable) -> Variable:
    """The leading part of `x` for the sequences of `table` that still run at step `i`."""
    return LayerHelper("shrink_memory").emit("shrink_rnn_memory", X=x, I=i, RankTable=table)


def reorder_lod_tensor_by_rank(x: Variable, rank_table: Variable) -> Variable:
    """Put the sequences of `x`, or its rows, in the order of `rank_table`."""
    check_kind("reorder_lod_tensor_by_rank", "rank_table", rank_table, VarType.LOD_RANK_TABLE)
    return emit("reorder_lod_tensor_by_rank", X=x, RankTable=rank_table)
