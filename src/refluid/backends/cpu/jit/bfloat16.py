"""AVX512-BF16's instructions. Two bfloat16 values, a pair, travel as the bits of one float."""

from llvmlite import ir

from refluid.backends.cpu.jit.streaming import streaming_tile
from refluid.backends.cpu.jit.toolchain import Builder, invoke
from refluid.backends.cpu.jit.vectors import FLOATS, INT, LANES, intrinsic, vector


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_HALVES = ir.VectorType(_BFloat(), 2 * LANES)


def _rounded(builder: Builder, first: ir.Value, second: ir.Value) -> ir.Value:
    return invoke(builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", _HALVES, second, first)


@intrinsic(vector, vector, vector)
def pair_neighbors(builder: Builder, first: ir.Value, second: ir.Value) -> ir.Value:
    """Round the values of two vectors, and keep them in order."""
    return builder.bitcast(_rounded(builder, first, second), FLOATS)


@intrinsic(vector, vector, vector)
def pair_lanes(builder: Builder, first: ir.Value, second: ir.Value) -> ir.Value:
    """Round the values of two vectors, and pair those in the same lane."""
    halves = _rounded(builder, first, second)
    order = [INT(place // 2 + place % 2 * LANES) for place in range(2 * LANES)]
    zipped = builder.shuffle_vector(halves, halves, ir.VectorType(INT, 2 * LANES)(order))
    return builder.bitcast(zipped, FLOATS)


def dot_pairs(builder: Builder, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    pairs = builder.bitcast(a, _HALVES), builder.bitcast(b, _HALVES)
    return invoke(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, total, *pairs)


multiply_pairs = streaming_tile(dot_pairs)
