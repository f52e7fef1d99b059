"""What each thread runs: it takes chains of calls from a job until none is left.

`jit.launch` writes the jobs. A call is an address, a count and that many arguments, and
a zero ends each chain.
"""

from llvmlite import ir
from numba import types
from numba.core import cgutils

from refluid.backends.cpu.jit.toolchain import Builder, Words, invoke, routine, words
from refluid.backends.cpu.jit.vectors import INT, ON_X86, intrinsic

_CHAINS_TAKEN, _SCRATCH_TAKEN, _SCRATCH_BYTES, _CHAIN_COUNT, _FIRST_CHAIN = range(5)
# x86 is up to a hundred times slower on denormals, which decaying moments and gradients reach.
_FLUSH_DENORMALS = 0x8040


@intrinsic(types.int64, words, types.int64)
def _take(builder: Builder, counter: ir.Value, amount: ir.Value) -> ir.Value:
    return builder.atomic_rmw("add", counter, amount, "monotonic")


@intrinsic(types.void, types.int64, types.int64, words)
def _call(builder: Builder, address: ir.Value, scratch: ir.Value, arguments: ir.Value) -> None:
    scratch = builder.inttoptr(scratch, ir.FloatType().as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [scratch.type, arguments.type])
    builder.call(builder.inttoptr(address, kind.as_pointer()), [scratch, arguments])


@intrinsic(types.int32)
def _float_mode(builder: Builder) -> ir.Value:
    mode = cgutils.alloca_once_value(builder, INT(0))
    if ON_X86:
        invoke(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), mode)
    return builder.load(mode)


@intrinsic(types.void, types.int32)
def _set_float_mode(builder: Builder, mode: ir.Value) -> None:
    if ON_X86:
        slot = cgutils.alloca_once_value(builder, mode)
        invoke(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)


@routine
def work(job: Words) -> None:
    mode = _float_mode()
    _set_float_mode(mode | _FLUSH_DENORMALS)
    call, place, scratch = job + _FIRST_CHAIN, 0, 0
    ticket = _take(job + _CHAINS_TAKEN, 1)
    while ticket < job[_CHAIN_COUNT]:
        if not scratch:
            scratch = _take(job + _SCRATCH_TAKEN, job[_SCRATCH_BYTES])
        for _ in range(ticket - place):
            while call[0]:
                call = call + (2 + call[1])
            call = call + 1
        while call[0]:
            _call(call[0], scratch, call + 2)
            call = call + (2 + call[1])
        place, ticket = ticket, _take(job + _CHAINS_TAKEN, 1)
    _set_float_mode(mode)
