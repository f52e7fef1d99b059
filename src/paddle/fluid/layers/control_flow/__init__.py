"""Loops, branches and the values that they pass around."""

from paddle.fluid.layers.control_flow.arrays import *
from paddle.fluid.layers.control_flow.beams import *
from paddle.fluid.layers.control_flow.blocks import BlockGuard
from paddle.fluid.layers.control_flow.branches import *
from paddle.fluid.layers.control_flow.callbacks import *
from paddle.fluid.layers.control_flow.dynamic_rnn import *
from paddle.fluid.layers.control_flow.if_else import *
from paddle.fluid.layers.control_flow.loops import *
from paddle.fluid.layers.control_flow.rank_tables import *
from paddle.fluid.layers.control_flow.static_rnn import *
from paddle.fluid.layers.logic import (
    equal,
    greater_equal,
    greater_than,
    less_equal,
    less_than,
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
