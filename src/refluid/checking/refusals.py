"""Reads from a function's source what it refuses, so that there is no list to keep up."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any


@dataclass(frozen=True)
class Refusals:
    # Whether it does nothing but raise Unsupported.
    always: bool = False
    # The parameters that make it raise when their truth is this.
    arguments: dict[str, bool] = field(default_factory=dict)


@cache
def refusals_of(function: Callable[..., Any]) -> Refusals:
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return Refusals()
    if not isinstance(definition, ast.FunctionDef):
        return Refusals()
    parameters = inspect.signature(function).parameters
    arguments = {}
    for statement in definition.body:
        match statement:
            case ast.If(test=ast.Name(name), body=[first]) if _refuses(first):
                arguments[name] = True
            case ast.If(test=ast.UnaryOp(ast.Not(), ast.Name(name)), body=[first]):
                arguments |= {name: False} if _refuses(first) else {}
    first_statement = definition.body[1:2] if ast.get_docstring(definition) else definition.body[:1]
    return Refusals(
        always=any(map(_refuses, first_statement)),
        arguments={name: truth for name, truth in arguments.items() if name in parameters},
    )


def _refuses(statement: ast.stmt) -> bool:
    match statement:
        case ast.Raise(exc=ast.Call(func=ast.Name("Unsupported"))):
            return True
    return False
