"""Operations that tell a vector's lanes apart."""

from llvmlite import ir
from numba import types

from refluid.backends.cpu.jit.toolchain import WORD, Builder, invoke
from refluid.backends.cpu.jit.vectors import LANES, SUFFIX, intrinsic, spread, vector


@intrinsic(types.float32, vector)
def lane_max(builder: Builder, x: ir.Value) -> ir.Value:
    """It passes over NaN."""
    return invoke(builder, f"llvm.vector.reduce.fmax.{SUFFIX}", x.type.element, x)


@intrinsic(vector, vector, types.int64, vector)
def keep_first(builder: Builder, x: ir.Value, count: ir.Value, filler: ir.Value) -> ir.Value:
    """The first `count` lanes of `x`, and the filler's in the others."""
    lanes = ir.VectorType(WORD, LANES)([WORD(lane) for lane in range(LANES)])
    return builder.select(builder.icmp_signed("<", lanes, spread(builder, count)), x, filler)
