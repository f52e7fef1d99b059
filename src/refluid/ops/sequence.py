"""Operators that work along each sequence."""

from dataclasses import replace

from refluid import kernels
from refluid.ir import VarSpec
from refluid.kernels import PoolType
from refluid.ops.registry import operator
from refluid.ops.values import Ragged


def _one_level_less(x: VarSpec) -> VarSpec:
    return replace(x, lod_level=max(x.lod_level - 1, 0))


@operator("X -> Out", infer=_one_level_less, scratch=["MaxIndex"])
def sequence_pool(x: Ragged, *, pooltype: PoolType = "AVERAGE", pad_value: float = 0.0) -> Ragged:
    """Reduce each innermost sequence to one row. An empty sequence gives `pad_value`."""
    rows = kernels.segment_pool(x.rows, x.sequences, pooltype, empty=pad_value)
    return Ragged(rows, x.lod.outer)
