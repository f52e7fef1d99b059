"""Operations that tell a vector's lanes apart."""

from llvmlite import ir
from numba import types
from numba.core import cgutils

from refluid.backends.cpu.jit.toolchain import WORD, Builder, floats, invoke
from refluid.backends.cpu.jit.vectors import (
    FLOATS,
    INT,
    INTS,
    LANES,
    SUFFIX,
    emit_load,
    emit_store,
    intrinsic,
    spread,
    vector,
)


@intrinsic(types.float32, vector)
def lane_max(builder: Builder, x: ir.Value) -> ir.Value:
    """It passes over NaN."""
    return invoke(builder, f"llvm.vector.reduce.fmax.{SUFFIX}", x.type.element, x)


@intrinsic(vector, vector, types.int64, vector)
def keep_first(builder: Builder, x: ir.Value, count: ir.Value, filler: ir.Value) -> ir.Value:
    """The first `count` lanes of `x`, and the filler's in the others."""
    lanes = ir.VectorType(WORD, LANES)([WORD(lane) for lane in range(LANES)])
    return builder.select(builder.icmp_signed("<", lanes, spread(builder, count)), x, filler)


@intrinsic(vector, floats, types.int64, types.int64)
def gather(builder: Builder, start: ir.Value, step: ir.Value, count: ir.Value) -> ir.Value:
    """`count` values that lie `step` apart, and zeros in the other lanes."""
    zero, values = cgutils.alloca_once_value(builder, ir.FloatType()(0)), FLOATS(None)
    for lane in range(LANES):
        source = builder.gep(start, [builder.mul(step, WORD(lane))])
        source = builder.select(builder.icmp_signed(">", count, WORD(lane)), source, zero)
        values = builder.insert_element(values, builder.load(source), INT(lane))
    return values


def _wanted(builder: Builder, count: ir.Value) -> ir.Value:
    lanes = INTS([INT(lane) for lane in range(LANES)])
    return builder.icmp_signed("<", lanes, spread(builder, builder.trunc(count, INT)))


@intrinsic(vector, floats, types.int64)
def load_part(builder: Builder, start: ir.Value, count: ir.Value) -> ir.Value:
    """`load`, for a loop in which the count stays the same. AVX-512 then needs no branch."""
    if LANES < 16:
        return emit_load(builder, start, count)
    address = builder.bitcast(start, FLOATS.as_pointer())
    arguments = address, INT(4), _wanted(builder, count), FLOATS(None)
    return invoke(builder, f"llvm.masked.load.{SUFFIX}.p0", FLOATS, *arguments)


@intrinsic(types.void, floats, vector, types.int64)
def store_part(builder: Builder, start: ir.Value, value: ir.Value, count: ir.Value) -> None:
    if LANES < 16:
        emit_store(builder, start, value, count)
        return
    arguments = value, builder.bitcast(start, FLOATS.as_pointer()), INT(4), _wanted(builder, count)
    invoke(builder, f"llvm.masked.store.{SUFFIX}.p0", ir.VoidType(), *arguments)
