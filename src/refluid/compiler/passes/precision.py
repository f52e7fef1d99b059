"""Multiplies in bfloat16 where the program allows it."""

import torch

from refluid.compiler.graph import Graph, Node, Value
from refluid.compiler.pattern import Op, PatternPass
from refluid.core.interpreter import bind
from refluid.ir import VarType
from refluid.ops.math.bfloat16 import allows_bfloat16, bfloat16_fc, require_bfloat16

_lowering = PatternPass("use_bfloat16")


def use_bfloat16(graph: Graph) -> None:
    """It follows the fusions, whose nodes have the matmul or the convolution as their source."""
    if _is_asked(graph):
        _lowering(graph)


def check_bfloat16(graph: Graph, device: torch.device) -> None:
    if _is_asked(graph):
        require_bfloat16(device)


def _is_asked(graph: Graph) -> bool:
    return any(allows_bfloat16(node.source) for node in graph.walk())


def _may_round(node: Node) -> bool:
    return allows_bfloat16(node.source) and node.output.spec.dtype is VarType.FP32


@_lowering.rewrites(Op("fc"))
def _fc(root: Node) -> Value | None:
    return bind(bfloat16_fc, *root.inputs, **root.attrs) if _may_round(root) else None
