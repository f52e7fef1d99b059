"""Expressions of scalars, and the flat, hashable form in which an operator holds them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from refluid.ir.caching import cached_property

INPUT, CONSTANT = "input", "constant"


class View(NamedTuple):
    """How a formula reads a tensor, before torch's broadcasting lines it up with the others."""

    # So many axes of size 1 follow its own.
    trailing: int = 0
    # It is cut into equal parts along an axis, which is counted from the end.
    parts: int = 1
    axis: int = -1


WHOLE = View()


def _method(function: str, reflected: bool = False) -> Callable[..., "Expr"]:
    return lambda *args: call(function, *(reversed(args) if reflected else args))


class Expr:
    """A scalar function, by its name, of other expressions. It is hashed by identity."""

    __slots__ = ("args", "function")

    def __init__(self, function: str, args: tuple[Any, ...]) -> None:
        self.function, self.args = function, args

    __add__, __radd__ = _method("add"), _method("add", reflected=True)
    __sub__, __rsub__ = _method("sub"), _method("sub", reflected=True)
    __mul__, __rmul__ = _method("mul"), _method("mul", reflected=True)
    __truediv__, __rtruediv__ = _method("div"), _method("div", reflected=True)
    __gt__, __lt__ = _method("gt"), _method("gt", reflected=True)
    __ge__, __le__ = _method("ge"), _method("ge", reflected=True)
    __neg__, __abs__, __and__ = _method("neg"), _method("abs"), _method("and")


def call(function: str, *args: Expr | float) -> Expr:
    return Expr(
        function, tuple(each if isinstance(each, Expr) else constant(each) for each in args)
    )


def constant(number: float) -> Expr:
    # As text, NaN equals itself and the two zeros differ.
    return Expr(CONSTANT, (repr(float(number)),))


def read(source: Hashable, view: View = WHOLE, part: int = 0) -> Expr:
    """A value of the tensor that `source` stands for."""
    return Expr(INPUT, (source, view, part))


class Step(NamedTuple):
    """A function of earlier steps, an input's position and part, or a constant's text."""

    function: str
    args: tuple[Any, ...]


class Output(NamedTuple):
    """A tensor of the formula's: one part, or several that are joined along the axis."""

    parts: tuple[Any, ...]  # steps, or expressions while it is being traced
    axis: int = -1


@dataclass(frozen=True)
class Formula:
    """Tensors whose values each depend only on the values at the same place of other tensors."""

    inputs: tuple[View, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Output, ...]

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.inputs, self.steps, self.outputs))

    def fold(
        self,
        operand: Callable[[int, int], Any],
        number: Callable[[float], Any],
        apply: Callable[..., Any],
    ) -> list[Any]:
        """What each step comes to, given what an input's part, a number and a function do."""
        values: list[Any] = []
        for function, args in self.steps:
            if function == INPUT:
                values.append(operand(*args))
            elif function == CONSTANT:
                values.append(number(float(*args)))
            else:
                values.append(apply(function, *[values[each] for each in args]))
        return values

    def results(self, values: Sequence[Any]) -> list[Output]:
        """The outputs, with these values in place of the steps."""
        return [Output(tuple(values[i] for i in parts), axis) for parts, axis in self.outputs]

    @cached_property
    def operands(self) -> list[tuple[int, int]]:
        """The position and part of each input that a step reads, in order."""
        return [args for function, args in self.steps if function == INPUT]

    @cached_property
    def dependencies(self) -> list[frozenset[int]]:
        """For each output, the positions of the inputs that it depends on."""
        nothing: frozenset[int] = frozenset()
        found = self.fold(
            lambda i, _: {i}, lambda _: nothing, lambda _, *sets: nothing.union(*sets)
        )
        return [nothing.union(*output.parts) for output in self.results(found)]


def trace(outputs: Sequence[Output]) -> tuple[Formula, list[Any]]:
    """The formula of these expressions, without repeated steps, and the source of each input."""
    inputs: dict[tuple[Hashable, View], int] = {}
    steps: dict[Step, int] = {}
    places: dict[Expr, int] = {}
    pending = [part for output in outputs for part in output.parts][::-1]
    while pending:
        expr = pending[-1]
        args = expr.args
        if expr.function == INPUT:
            args = inputs.setdefault(args[:2], len(inputs)), args[2]
        elif expr.function != CONSTANT:
            if missing := [each for each in args if each not in places]:
                pending += reversed(missing)
                continue
            args = tuple(places[each] for each in args)
        places[pending.pop()] = steps.setdefault(Step(expr.function, args), len(steps))
    results = (Output(tuple(places[each] for each in parts), axis) for parts, axis in outputs)
    formula = Formula(tuple(view for _, view in inputs), tuple(steps), tuple(results))
    return formula, [source for source, _ in inputs]


def expanded(expansions: Mapping[str, Callable[..., Expr]], function: str, *args: Expr) -> Expr:
    """A call in which no function that has an expansion is left."""
    done = {each: each for each in args}

    def visit(expr: Expr) -> Expr:
        if expr not in done:
            leaf = expr.function == CONSTANT
            done[expr] = (
                expr if leaf else expanded(expansions, expr.function, *map(visit, expr.args))
            )
        return done[expr]

    return visit(expansions[function](*args)) if function in expansions else Expr(function, args)
