"""A register of floats as a Numba type.

Vectors take `+ - * /` and `>`, with each other or with a number.
"""

import operator
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import datamodel
from numba.extending import lower_builtin, register_model, type_callable

from refluid.backends.cpu.jit.loading import target_machine
from refluid.backends.cpu.jit.toolchain import WORD, Builder, builtin, floats, invoke, words


def _widest_register() -> int:
    """How many floats the target's registers hold, as its own code generator tells."""
    probe = llvm.parse_assembly("""
        define <16 x float> @twice(<16 x float> %x) {
            %y = fadd <16 x float> %x, %x
            ret <16 x float> %y
        }""")
    assembly = target_machine().emit_assembly(probe)
    return 16 if "zmm" in assembly else 8 if "ymm" in assembly else 4


LANES = _widest_register()
ON_X86 = target_machine().triple.startswith("x86_64")

INT = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(INT, LANES)
BITS = ir.VectorType(ir.IntType(1), LANES)
SUFFIX = f"v{LANES}f32"

Vector = Any


class _Register(types.Type):
    def __init__(self, name: str, lowered: ir.Type) -> None:
        super().__init__(name)
        self.lowered = lowered


@register_model(_Register)
class _RegisterModel(datamodel.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Register) -> None:
        super().__init__(manager, kind, kind.lowered)


vector, mask = _Register("vector", FLOATS), _Register("mask", BITS)


def spread(builder: Builder, scalar: ir.Value) -> ir.Value:
    single = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, INT(0))
    return builder.shuffle_vector(single, single, INTS(None))


def _converted(context: Any, builder: Builder, value: ir.Value, given: Any, wanted: Any) -> Any:
    if wanted == vector and given != vector:
        return spread(builder, context.cast(builder, value, given, types.float32))
    return context.cast(builder, value, given, wanted)


def intrinsic(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `emit(builder, *values)` callable from Numba. A number may stand for a vector."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Builder, given: Any, values: Any) -> Any:
            triples = zip(values, given, parameters, strict=True)
            return emit(builder, *(_converted(context, builder, *each) for each in triples))

        return builtin(lambda *_given: result, lower)

    return define


def _define_operator(symbol: Any, result: Any, emit: Callable[..., ir.Value]) -> None:
    def lower(context: Any, builder: Builder, signature: Any, values: Any) -> ir.Value:
        pairs = zip(values, signature.args)
        return emit(builder, *(_converted(context, builder, *pair, vector) for pair in pairs))

    type_callable(symbol)(lambda _typing: lambda a, b: result if vector in (a, b) else None)
    for operands in (_Register, _Register), (_Register, types.Number), (types.Number, _Register):
        lower_builtin(symbol, *operands)(lower)


def _fusable(instruction: str) -> Callable[..., ir.Value]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


_define_operator(operator.add, vector, _fusable("fadd"))
_define_operator(operator.sub, vector, _fusable("fsub"))
_define_operator(operator.mul, vector, _fusable("fmul"))
_define_operator(operator.truediv, vector, _fusable("fdiv"))
_define_operator(operator.gt, mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))


def emit_load(builder: Builder, address: ir.Value, count: ir.Value | None = None) -> ir.Value:
    """The first `count` lanes from memory, and zeros in the others."""
    address = builder.bitcast(address, FLOATS.as_pointer())
    if count is None:
        return builder.load(address, align=4)
    with builder.if_else(_is_whole(builder, count), likely=True) as (whole, partial):
        with whole:
            first = emit_load(builder, address), builder.block
        with partial:
            arguments = address, INT(4), _first_lanes(builder, count), FLOATS(None)
            name = f"llvm.masked.load.{SUFFIX}.p0"
            second = invoke(builder, name, FLOATS, *arguments), builder.block
    value = builder.phi(FLOATS)
    value.add_incoming(*first)
    value.add_incoming(*second)
    return value


def emit_store(
    builder: Builder, address: ir.Value, value: ir.Value, count: ir.Value | None = None
) -> None:
    """Write the first `count` lanes to memory."""
    address = builder.bitcast(address, FLOATS.as_pointer())
    if count is None:
        builder.store(value, address, align=4)
        return
    with builder.if_else(_is_whole(builder, count), likely=True) as (whole, partial):
        with whole:
            emit_store(builder, address, value)
        with partial:
            arguments = value, address, INT(4), _first_lanes(builder, count)
            invoke(builder, f"llvm.masked.store.{SUFFIX}.p0", ir.VoidType(), *arguments)


def emit_prefetch(builder: Builder, address: ir.Value) -> None:
    """Start to bring a cache line in. Any address will do: this cannot fault."""
    invoke(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT(0), INT(3), INT(1))


def _is_whole(builder: Builder, count: ir.Value) -> ir.Value:
    return builder.icmp_signed(">=", count, WORD(LANES))


def _first_lanes(builder: Builder, count: ir.Value) -> ir.Value:
    limit = spread(builder, builder.trunc(count, INT))
    return builder.icmp_signed("<", INTS([INT(lane) for lane in range(LANES)]), limit)


load = intrinsic(vector, floats, types.int64)(emit_load)
store = intrinsic(types.void, floats, vector, types.int64)(emit_store)
prefetch = intrinsic(types.void, floats)(emit_prefetch)


@intrinsic(vector, vector)
def full(builder: Builder, number: ir.Value) -> ir.Value:
    return number


@intrinsic(vector, mask, vector, vector)
def where(builder: Builder, condition: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(condition, a, b)


@intrinsic(vector, vector)
def sqrt(builder: Builder, x: ir.Value) -> ir.Value:
    return invoke(builder, f"llvm.sqrt.{SUFFIX}", FLOATS, x)


@intrinsic(types.float32, vector)
def lane_sum(builder: Builder, x: ir.Value) -> ir.Value:
    total = invoke(
        builder, f"llvm.vector.reduce.fadd.{SUFFIX}", x.type.element, x.type.element(0), x
    )
    total.fastmath.add("reassoc")
    return total


@intrinsic(vector, vector)
def low_bits_as_exponent(builder: Builder, x: ir.Value) -> ir.Value:
    return builder.bitcast(builder.shl(builder.bitcast(x, INTS), spread(builder, INT(23))), FLOATS)


@intrinsic(words, floats)
def as_words(builder: Builder, address: ir.Value) -> ir.Value:
    return builder.bitcast(address, WORD.as_pointer())


@intrinsic(floats, words)
def as_floats(builder: Builder, address: ir.Value) -> ir.Value:
    return builder.bitcast(address, ir.FloatType().as_pointer())


@intrinsic(floats, types.int64)
def floats_at(builder: Builder, address: ir.Value) -> ir.Value:
    return builder.inttoptr(address, ir.FloatType().as_pointer())


@intrinsic(types.int64, floats)
def address_of(builder: Builder, pointer: ir.Value) -> ir.Value:
    return builder.ptrtoint(pointer, WORD)


@intrinsic(floats)
def null(builder: Builder) -> ir.Value:
    return ir.FloatType().as_pointer()(None)
