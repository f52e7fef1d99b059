"""Loops, branches and the values that they pass around."""

from paddle._src.fluid.layers.control_flow.arrays import (
    array_length,
    array_read,
    array_write,
    create_array,
    increment,
    is_empty,
    tensor_array_to_tensor,
)
from paddle._src.fluid.layers.control_flow.beams import beam_search, beam_search_decode, gather_tree
from paddle._src.fluid.layers.control_flow.blocks import BlockGuard
from paddle._src.fluid.layers.control_flow.branches import (
    ConditionalBlock,
    Switch,
    case,
    cond,
    select_input,
    select_output,
    switch_case,
)
from paddle._src.fluid.layers.control_flow.callbacks import Print, py_func
from paddle._src.fluid.layers.control_flow.dynamic_rnn import DynamicRNN
from paddle._src.fluid.layers.control_flow.if_else import IfElse, merge_lod_tensor, split_lod_tensor
from paddle._src.fluid.layers.control_flow.loops import While, while_loop
from paddle._src.fluid.layers.control_flow.rank_tables import (
    array_to_lod_tensor,
    lod_rank_table,
    lod_tensor_to_array,
    max_sequence_len,
    reorder_lod_tensor_by_rank,
    shrink_memory,
)
from paddle._src.fluid.layers.control_flow.static_rnn import StaticRNN
from paddle._src.fluid.layers.math.logic import (
    equal,
    greater_equal,
    greater_than,
    less_equal,
    less_than,
    logical_and,
    logical_not,
    logical_or,
    not_equal,
)

__all__ = [
    "ConditionalBlock",
    "DynamicRNN",
    "IfElse",
    "Print",
    "StaticRNN",
    "Switch",
    "While",
    "array_length",
    "array_read",
    "array_to_lod_tensor",
    "array_write",
    "beam_search",
    "beam_search_decode",
    "case",
    "cond",
    "create_array",
    "gather_tree",
    "increment",
    "is_empty",
    "lod_rank_table",
    "lod_tensor_to_array",
    "max_sequence_len",
    "merge_lod_tensor",
    "py_func",
    "reorder_lod_tensor_by_rank",
    "select_input",
    "select_output",
    "shrink_memory",
    "split_lod_tensor",
    "switch_case",
    "tensor_array_to_tensor",
    "while_loop",
]
