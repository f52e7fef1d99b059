"""A formula as the text of an LLVM function, with the calling convention of a routine.

It takes the address of each tensor and then of a table: each loop's size, each access's offset and
strides, and the constants. Only the formula's structure and each access's `Mode` are in the code.
"""

import ctypes
import struct
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from itertools import count
from typing import NamedTuple

import torch

from refluid.backends.cpu.generated.elementary import EXPANSIONS
from refluid.core.formulas.expressions import Expr, Formula, expanded, read, trace

# LLVM splits these vectors where the registers are narrower.
LANES = 16
_FLOATS, _INTS, _WORDS, _BITS = (f"<{LANES} x {each}>" for each in ("float", "i32", "i64", "i1"))
_LANE_NUMBERS = f"<{', '.join(f'i64 {lane}' for lane in range(LANES))}>"
_FLUSH_DENORMALS = 0x8040
_SQRT_HALF_BITS = 0x3F3504F3

ELEMENTS = {
    torch.float32: "float",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.uint8: "i8",
    torch.bool: "i8",
}
_CONVERSIONS = {"i64": "sitofp", "i32": "sitofp", "i8": "uitofp"}
_INSTRUCTIONS = {
    **{name: f"f{name} {_FLOATS} {{}}, {{}}" for name in ("add", "sub", "mul", "div")},
    **{name: f"fcmp o{name} {_FLOATS} {{}}, {{}}" for name in ("gt", "ge", "eq")},
    "neg": f"fneg {_FLOATS} {{}}",
    "and": f"and {_BITS} {{}}, {{}}",
    "where": f"select {_BITS} {{}}, {_FLOATS} {{}}, {_FLOATS} {{}}",
}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "fma": "fmuladd"}


class Mode(Enum):
    """How the innermost loop moves through a tensor."""

    FIXED = auto()
    CONTIGUOUS = auto()
    STRIDED = auto()


class Source(NamedTuple):
    text: str  # of a function called `routine`
    constants: list[float]


def write_routine(
    formula: Formula, dtypes: Sequence[torch.dtype], modes: Sequence[Mode], depth: int, x86: bool
) -> Source:
    constants: list[float] = []

    def number(value: float) -> Expr:
        constants.append(value)
        return read(~(len(constants) - 1))

    operands = {operand: read(index) for index, operand in enumerate(formula.operands)}
    steps = formula.fold(lambda *each: operands[each], number, partial(expanded, EXPANSIONS))
    body, sources = trace(formula.results(steps))
    tensors = [position for position, _ in formula.operands]
    tensors += (len(dtypes) + i for i, output in enumerate(formula.outputs) for _ in output.parts)
    elements = [ELEMENTS[each] for each in dtypes] + ["float"] * len(formula.outputs)

    writer = _Writer(body, sources, [elements[each] for each in tensors], modes)
    *addresses, table = map(writer.reader("%arguments"), ["ptr"] * (len(elements) + 1))
    word = writer.reader(table)
    sizes = [word("i64") for _ in range(depth)]
    starts, strides = [], []
    for tensor in tensors:
        starts.append(writer.advanced(elements[tensor], addresses[tensor], word("i64")))
        strides.append([word("i64") for _ in sizes])
    for index in range(len(constants)):
        narrow = writer.emit(f"fptrunc double {word('double')} to float")
        writer.numbers[~index] = writer.splat("float", narrow)
    restore = writer.keep_denormals() if x86 else lambda: None
    writer.loops(sizes, starts, strides)
    restore()
    return Source(writer.text(), constants)


def _literal(number: float) -> str:
    single = ctypes.c_float(number).value
    return f"splat (float 0x{struct.pack('>d', single).hex()})"


class _Writer:
    def __init__(
        self, body: Formula, sources: list[int], elements: list[str], modes: Sequence[Mode]
    ) -> None:
        """Each source is an access, or else the complement of a constant's position."""
        self._body, self._sources, self._elements, self._modes = body, sources, elements, modes
        self._lines, self._block = ["entry:"], "%entry"
        self._declarations: dict[str, None] = {}
        self.numbers: dict[int, str] = {}

    def text(self) -> str:
        header = "define void @routine(ptr %scratch, ptr %arguments) nounwind {"
        return "\n".join([*self._declarations, header, *self._lines, "ret void", "}"])

    def emit(self, instruction: str) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _call(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        kinds = ", ".join(kind for kind, _ in arguments)
        self._declarations[f"declare {result} @llvm.{name}({kinds})"] = None
        call = f"call {result} @llvm.{name}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self.emit(call)
        self._lines.append(call)
        return ""

    def reader(self, table: str) -> Callable[[str], str]:
        """A function that loads the next word of a table, as the type that it is given."""
        places = (self.advanced("i64", table, str(index)) for index in count())
        return lambda kind: self.emit(f"load {kind}, ptr {next(places)}")

    def advanced(self, element: str, address: str, offset: str) -> str:
        return self.emit(f"getelementptr {element}, ptr {address}, i64 {offset}")

    def splat(self, element: str, scalar: str) -> str:
        kind = f"<{LANES} x {element}>"
        first = self.emit(f"insertelement {kind} poison, {element} {scalar}, i32 0")
        return self.emit(f"shufflevector {kind} {first}, {kind} poison, {_INTS} zeroinitializer")

    def keep_denormals(self) -> Callable[[], object]:
        """Jobs flush them to zero, where a logarithm or a quotient would give infinity."""
        before, changed = self.emit("alloca i32"), self.emit("alloca i32")
        self._call("void", "x86.sse.stmxcsr", ("ptr", before))
        mode = self.emit(f"and i32 {self.emit(f'load i32, ptr {before}')}, {~_FLUSH_DENORMALS}")
        self._lines.append(f"store i32 {mode}, ptr {changed}")
        self._call("void", "x86.sse.ldmxcsr", ("ptr", changed))
        return partial(self._call, "void", "x86.sse.ldmxcsr", ("ptr", before))

    def _loop(self, start: str, stop: str, step: int, body: Callable[[str], None]) -> None:
        label = f"loop{len(self._lines)}"
        self._lines += [f"br label %{label}", f"{label}:"]
        index = self.emit(f"phi i64 [{start}, {self._block}], [%{label}.next, %{label}.latch]")
        going = self.emit(f"icmp slt i64 {index}, {stop}")
        self._lines += [f"br i1 {going}, label %{label}.body, label %{label}.end", f"{label}.body:"]
        self._block = f"%{label}.body"
        body(index)
        self._lines += [f"br label %{label}.latch", f"{label}.latch:"]
        self._lines += [f"%{label}.next = add i64 {index}, {step}", f"br label %{label}"]
        self._lines.append(f"{label}.end:")
        self._block = f"%{label}.end"

    def loops(self, sizes: list[str], starts: list[str], strides: list[list[str]]) -> None:
        size, steps = sizes[0], [each[0] for each in strides]

        def outer(index: str) -> None:
            offsets = [self.emit(f"mul i64 {index}, {step}") for step in steps]
            moved = list(map(self.advanced, self._elements, starts, offsets))
            self.loops(sizes[1:], moved, [each[1:] for each in strides])

        def tail(index: str) -> None:
            left = self.splat("i64", self.emit(f"sub i64 {size}, {index}"))
            mask = self.emit(f"icmp slt {_WORDS} {_LANE_NUMBERS}, {left}")
            self._vector(starts, steps, mask, index)

        if sizes[1:]:
            self._loop("0", size, 1, outer)
        else:
            whole = self.emit(f"and i64 {size}, {-LANES}")
            self._loop("0", whole, LANES, partial(self._vector, starts, steps, "splat (i1 true)"))
            self._loop(whole, size, LANES, tail)

    def _vector(self, starts: list[str], steps: list[str], mask: str, index: str) -> None:
        def operand(position: int, _part: int) -> str:
            source = self._sources[position]
            if source < 0:
                return self.numbers[source]
            return self._load(source, starts[source], steps[source], mask, index)

        values = self._body.fold(operand, _literal, self._apply)
        parts = [part for output in self._body.results(values) for part in output.parts]
        for access, value in enumerate(parts, len(starts) - len(parts)):
            contiguous = self._modes[access] is Mode.CONTIGUOUS
            name, places = self._places(access, starts[access], steps[access], index)
            name = f"masked.{'store' if contiguous else 'scatter'}.{name}"
            self._call("void", name, (_FLOATS, value), places, ("i32", "4"), (_BITS, mask))

    def _places(
        self, access: int, start: str, step: str, index: str
    ) -> tuple[str, tuple[str, str]]:
        """The suffix of a masked intrinsic, and its argument that says where the lanes are."""
        element = self._elements[access]
        suffix = f"v{LANES}{'f32' if element == 'float' else element}"
        if self._modes[access] is Mode.CONTIGUOUS:
            return f"{suffix}.p0", ("ptr", self.advanced(element, start, index))
        first = self.advanced(element, start, self.emit(f"mul i64 {index}, {step}"))
        offsets = self.emit(f"mul {_WORDS} {_LANE_NUMBERS}, {self.splat('i64', step)}")
        places = self.emit(f"getelementptr {element}, ptr {first}, {_WORDS} {offsets}")
        return f"{suffix}.v{LANES}p0", (f"<{LANES} x ptr>", places)

    def _load(self, access: int, start: str, step: str, mask: str, index: str) -> str:
        element, mode = self._elements[access], self._modes[access]
        kind = f"<{LANES} x {element}>"
        if mode is Mode.FIXED:
            value = self.splat(element, self.emit(f"load {element}, ptr {start}"))
        else:
            name, places = self._places(access, start, step, index)
            name = f"masked.{'load' if mode is Mode.CONTIGUOUS else 'gather'}.{name}"
            rest = ("i32", "1"), (_BITS, mask), (kind, "zeroinitializer")
            value = self._call(kind, name, places, *rest)
        if element == "float":
            return value
        return self.emit(f"{_CONVERSIONS[element]} {kind} {value} to {_FLOATS}")

    def _apply(self, function: str, *args: str) -> str:
        if function in _INSTRUCTIONS:
            return self.emit(_INSTRUCTIONS[function].format(*args))
        if function in _INTRINSICS:
            name = f"{_INTRINSICS[function]}.v{LANES}f32"
            return self._call(_FLOATS, name, *((_FLOATS, each) for each in args))
        return getattr(self, f"_{function}")(*args)

    def _integers(self, instruction: str, x: str, y: str | int) -> str:
        return self.emit(
            f"{instruction} {_INTS} {x}, {y if type(y) is str else f'splat (i32 {y})'}"
        )

    def _bits(self, x: str) -> str:
        return self.emit(f"bitcast {_FLOATS} {x} to {_INTS}")

    def _floats(self, bits: str) -> str:
        return self.emit(f"bitcast {_INTS} {bits} to {_FLOATS}")

    def _two_to(self, n: str) -> str:
        """Only the low nine bits count."""
        return self._floats(self._integers("shl", self._integers("add", n, 127), 23))

    def _power_of_two(self, rounded: str) -> str:
        return self._two_to(self._bits(rounded))

    def _ldexp(self, x: str, rounded: str) -> str:
        """In two steps, so that each factor is a normal number."""
        n = self._bits(rounded)
        half = self._integers("ashr", n, 1)
        first, second = self._two_to(half), self._two_to(self._integers("sub", n, half))
        return self._apply("mul", self._apply("mul", x, first), second)

    def _octave(self, x: str) -> str:
        return self._integers("ashr", self._integers("sub", self._bits(x), _SQRT_HALF_BITS), 23)

    def _exponent(self, x: str) -> str:
        return self.emit(f"sitofp {_INTS} {self._octave(x)} to {_FLOATS}")

    def _mantissa(self, x: str) -> str:
        """Between the square roots of 1/2 and of 2."""
        exponent = self._integers("shl", self._octave(x), 23)
        return self._floats(self._integers("sub", self._bits(x), exponent))
