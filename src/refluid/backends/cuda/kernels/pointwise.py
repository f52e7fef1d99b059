"""Writes a formula as a Triton kernel, each of whose lanes computes one place of the outputs.

It takes each tensor, the number of places, each inner loop's size, each access's offset and
strides, and the formula's constants.
"""

import hashlib
import linecache
from collections.abc import Sequence
from functools import partial
from typing import Any

import triton
import triton.language as tl

from refluid.core.formulas.expressions import Expr, Formula, expanded, read, trace
from refluid.core.formulas.functions import EXPANSIONS

_HEADER = """\
import triton.language as tl

from refluid.backends.cuda.kernels.language import Pointer, kernel, tanh
from refluid.backends.cuda.kernels.pointwise import expm1


@kernel
"""
_TEMPLATES = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "tl.div_rn({}, {})",
    "neg": "{} * -1.0",  # Triton's own minus gives no negative zero.
    "abs": "tl.abs({})",
    "gt": "{} > {}",
    "ge": "{} >= {}",
    "eq": "{} == {}",
    "and": "{} & {}",
    "where": "tl.where({}, {}, {})",
    "sqrt": "tl.sqrt_rn({})",
    "exp": "tl.exp({})",
    "log": "tl.log({})",
    "erf": "tl.erf({})",
    "tanh": "tanh({})",
    "expm1": "expm1({})",
}


@triton.jit
def expm1(x: tl.tensor) -> tl.tensor:
    series = 1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))
    return tl.where(x * x < 0.0625, x + x * x * series, tl.exp(x) - 1.0)


def write_kernel(formula: Formula, depth: int) -> tuple[str, list[float]]:
    """The text of a module that defines `pointwise`, and the constants to pass."""
    constants: list[float] = []

    def number(value: float) -> Expr:
        constants.append(value)
        return read(f"c{len(constants) - 1}")

    operands = {operand: read(f"x{index}") for index, operand in enumerate(formula.operands)}
    steps = formula.fold(lambda *each: operands[each], number, partial(expanded, EXPANSIONS))
    body, names = trace(formula.results(steps))
    first_output = len(formula.inputs)
    tensors = [position for position, _ in formula.operands]
    tensors += (first_output + i for i, output in enumerate(formula.outputs) for _ in output.parts)

    parameters = [f"tensor{i}: Pointer" for i in range(first_output + len(formula.outputs))]
    words = ["count", *(f"size{loop}" for loop in range(1, depth))]
    for access in range(len(tensors)):
        words += [f"offset{access}", *(f"stride{access}_{loop}" for loop in range(depth))]
    parameters += [f"{word}: tl.int64" for word in words]
    parameters += [f"constant{index}: tl.float32" for index in range(len(constants))]

    lines = [
        "i0 = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)",
        "mask = i0 < count",
    ]
    for loop in reversed(range(1, depth)):
        lines += [f"i{loop} = i0 % size{loop}", f"i0 = i0 // size{loop}"]

    def place(access: int) -> str:
        moves = (f"i{loop} * stride{access}_{loop}" for loop in range(depth))
        return f"tensor{tensors[access]} + (offset{access} + {' + '.join(moves)})"

    def assign(expression: str) -> str:
        lines.append(f"v{len(lines)} = {expression}")
        return f"v{len(lines) - 1}"

    def literal(value: float) -> str:
        return assign(f"tl.full([BLOCK], float('{value!r}'), tl.float32)")

    lines += (f"x{i} = tl.load({place(i)}, mask).to(tl.float32)" for i in range(len(operands)))
    lines += (f"c{i} = tl.full([BLOCK], constant{i}, tl.float32)" for i in range(len(constants)))
    values = body.fold(
        lambda position, _: names[position],
        literal,
        lambda function, *args: assign(_TEMPLATES[function].format(*args)),
    )
    parts = [part for output in body.results(values) for part in output.parts]
    lines += (f"tl.store({place(i)}, {part}, mask)" for i, part in enumerate(parts, len(operands)))
    return _module(parameters, lines), constants


def _module(parameters: Sequence[str], lines: Sequence[str]) -> str:
    signature = f"def pointwise({', '.join(parameters)}, BLOCK: tl.constexpr):"
    return _HEADER + "\n    ".join([signature, *lines]) + "\n"


def define_kernel(text: str) -> Any:
    """Triton reads a function's source, so the text is kept where `inspect` looks."""
    name = f"<refluid pointwise {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(compile(text, name, "exec"), namespace)
    return namespace["pointwise"]
