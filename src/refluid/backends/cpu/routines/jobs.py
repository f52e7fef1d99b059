"""What each thread runs: it takes chains of calls from a job until none is left.

`jit.launch` and `jit.recorder` write the jobs. A call is an address, a count, a bit for each
argument that is a pointer, and the arguments. A zero ends each chain.
"""

from llvmlite import ir
from numba import types
from numba.core import cgutils

from refluid.backends.cpu.jit.launch import BLOCK_BITS, FIRST_BLOCK
from refluid.backends.cpu.jit.toolchain import WORD, Builder, Words, helper, invoke, routine, words
from refluid.backends.cpu.jit.vectors import INT, ON_X86, as_words, floats_at, intrinsic

_CHAINS_TAKEN, _SCRATCH_TAKEN, _SCRATCH_BYTES, _CHAIN_COUNT, _FIRST_CHAIN = range(5)
# The words of one replay. The first is set by a routine that meets a bad id.
_REFUSED, _SCRATCH, _SHARE, _THREADS, _PROGRAM, _FINISHED, _CLAIMS = 0, 1, 2, 3, 4, 8, 16
_LANE = 5
# The words of several replays: how many there are, how many words each takes, and their lanes.
_RUN_COUNT, _RUN_WORDS, _LANE_COUNT, _LANES_TAKEN, _FIRST_RUN = 0, 1, 2, 3, 8
# The words that head a recording.
_THREAD_NUMBER, _YIELD, _LAUNCH_COUNT, _CHAIN_TOTAL, _BLOCK_COUNT, _TABLES = range(6)
_SPINS = 20_000  # before a waiting thread offers its core to the one that it waits for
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


@intrinsic(types.int64, words, types.int64)
def _publish(builder: Builder, counter: ir.Value, amount: ir.Value) -> ir.Value:
    return builder.atomic_rmw("add", counter, amount, "release")


@intrinsic(types.int64, words)
def _observe(builder: Builder, word: ir.Value) -> ir.Value:
    return builder.load_atomic(word, "acquire", 8)


@intrinsic(types.void)
def _pause(builder: Builder) -> None:
    if ON_X86:
        invoke(builder, "llvm.x86.sse2.pause", ir.VoidType())


@intrinsic(types.int32, types.int64)
def _call_plain(builder: Builder, address: ir.Value) -> ir.Value:
    return builder.call(builder.inttoptr(address, ir.FunctionType(INT, []).as_pointer()), [])


@intrinsic(words)
def _room_for_arguments(builder: Builder) -> ir.Value:
    return cgutils.alloca_once(builder, WORD, 64)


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
                call = call + (3 + call[1])
            call = call + 1
        while call[0]:
            _call(call[0], scratch, call + 3)
            call = call + (3 + call[1])
        place, ticket = ticket, _take(job + _CHAINS_TAKEN, 1)
    _set_float_mode(mode)


@helper
def _run_chain(call: Words, scratch: int, homes: Words, bases: Words) -> None:
    """A negative pointer names a block, which lies at an offset from one of this run's bases."""
    arguments = _room_for_arguments()
    while call[0]:
        for place in range(call[1]):
            word = call[3 + place]
            if word < 0 and (call[2] >> place) & 1:
                block = (word - FIRST_BLOCK + (1 << (BLOCK_BITS - 1))) >> BLOCK_BITS
                word += bases[homes[2 * block]] + homes[2 * block + 1]
            arguments[place] = word
        _call(call[0], scratch, arguments)
        call = call + (3 + call[1])


@helper
def _wait(run: Words, program: Words, chains: int) -> None:
    spins = 0
    while _observe(run + _FINISHED) < chains and not _observe(run + _REFUSED):
        _pause()
        spins += 1
        if spins > _SPINS:
            _call_plain(program[_YIELD])


@routine
def replay(run: Words) -> None:
    """Run launches one after another, each as soon as the one before has finished.

    A thread starts on the same part of each launch, so it finds its weights in its own cache.
    Then it takes what the others have not begun, so none waits for a thread that is asleep.
    """
    program, threads = as_words(floats_at(run[_PROGRAM])), run[_THREADS]
    thread = _call_plain(program[_THREAD_NUMBER]) if program[_THREAD_NUMBER] and threads > 1 else 0
    ends = program + _TABLES
    starts = ends + program[_LAUNCH_COUNT]
    homes = starts + program[_CHAIN_TOTAL]
    calls = homes + 2 * program[_BLOCK_COUNT]
    claims, scratch = run + _CLAIMS, run[_SCRATCH] + thread * run[_SHARE]
    mode, first = _float_mode(), 0
    _set_float_mode(mode | _FLUSH_DENORMALS)
    for launch in range(program[_LAUNCH_COUNT]):
        _wait(run, program, first)
        if _observe(run + _REFUSED):
            break
        count = ends[launch] - first
        low = (thread * count + threads - 1) // threads
        own, done = ((thread + 1) * count + threads - 1) // threads - low, 0
        for turn in range(count if own else 0):
            chain = first + (low + turn if turn < own else low + own - 1 - turn) % count
            if not _observe(claims + chain) and not _take(claims + chain, 1):
                _run_chain(calls + starts[chain], scratch, homes, claims + program[_CHAIN_TOTAL])
                done += 1
        if done:
            _publish(run + _FINISHED, done)
        first += count
    _set_float_mode(mode)


@routine
def replay_in_turn(job: Words) -> None:
    shared = job[_LANE_COUNT] == 1
    lane = 0 if shared else _take(job + _LANES_TAKEN, 1)
    while lane < job[_LANE_COUNT]:
        for turn in range(job[_RUN_COUNT]):
            run = job + (_FIRST_RUN + turn * job[_RUN_WORDS])
            if run[_LANE] == lane:
                replay(run)
                program = as_words(floats_at(run[_PROGRAM]))
                _wait(run, program, program[_CHAIN_TOTAL])
        lane = 1 if shared else _take(job + _LANES_TAKEN, 1)
