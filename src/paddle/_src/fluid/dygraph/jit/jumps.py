"""Turns `break`, `continue` and early `return` into flags, so that any body can be a function."""

import ast
from collections.abc import Iterator
from typing import Any

FLAG, RETURNED, RESULT = "_jumped_", "_jumped_out", "_result_"
SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda


def in_scope(*nodes: ast.AST) -> Iterator[ast.AST]:
    """The nodes and those below them, but not inside functions and classes."""
    for node in nodes:
        yield node
        if not isinstance(node, SCOPES):
            yield from in_scope(*ast.iter_child_nodes(node))


def parsed(source: str, at: ast.AST) -> list[Any]:
    """Statements that errors attribute to the first line of another."""
    tree = ast.parse(source)
    line = at.lineno  # type: ignore[attr-defined]
    for node in ast.walk(tree):
        if "lineno" in node._attributes:  # Every tree shares the others, such as `Load`.
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return tree.body


def remove_jumps(function: ast.FunctionDef) -> None:
    """Each loop gets `stops`: the flags that end it."""
    body, last = function.body, function.body[-1]
    early = any(isinstance(node, ast.Return) and node is not last for node in in_scope(*body))
    if early and not (isinstance(last, ast.Return) or _is_endless(last)):
        body += parsed("return None", last)
    body = _Jumps(early).block(body, "")[0]
    if early:
        body = [*parsed(f"{RETURNED} = False", body[0]), *body, *parsed(f"return {RESULT}", last)]
    function.body = body


def _is_endless(node: ast.stmt) -> bool:
    if not (isinstance(node, ast.While) and getattr(node.test, "value", None) in (True, 1)):
        return False
    return not any(isinstance(each, ast.Break) for each in in_scope(node))


def _unless(flags: set[str], body: list[ast.stmt]) -> list[ast.stmt]:
    for flag in sorted(flags) if body else ():
        # Setting it again tells the translation that it is true on that side.
        (guard,) = parsed(f"if {flag}: {flag} = True", body[0])
        guard.orelse, body = body, [guard]
    return body


class _Jumps:
    def __init__(self, returns_early: bool) -> None:
        self._returns_early, self._loops = returns_early, 0

    def block(self, body: list[ast.stmt], loop: str) -> tuple[list[ast.stmt], set[str]]:
        """The new statements, and the flags that they may set."""
        done: list[ast.stmt] = []
        for position, node in enumerate(body):
            statements, flags = self._statement(node, loop)
            done += statements
            if flags:
                rest, later = self.block(body[position + 1 :], loop)
                return done + _unless(flags, rest), flags | later
        return done, set()

    def _statement(self, node: Any, loop: str) -> tuple[list[ast.stmt], set[str]]:
        if isinstance(node, ast.Return) and self._returns_early:
            statements = parsed(f"{RESULT} = None; {RETURNED} = True", node)
            statements[0].value = node.value or statements[0].value
            return statements, {RETURNED}
        if isinstance(node, ast.Break | ast.Continue):
            flag = f"{FLAG}{type(node).__name__.lower()}_{loop}"
            return parsed(f"{flag} = True", node), {flag}
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, loop)
        flags: set[str] = set()
        parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
        for part in () if isinstance(node, SCOPES) else parts:
            for field in ("body", "orelse", "finalbody"):
                if body := getattr(part, field, None):
                    body, found = self.block(body, loop)
                    skipped = field == "orelse" and not isinstance(node, ast.If)
                    setattr(part, field, _unless(flags, body) if skipped else body)
                    flags |= found
        return [node], flags

    def _loop(self, node: Any, outer: str) -> tuple[list[ast.stmt], set[str]]:
        self._loops += 1
        name = str(self._loops)
        broke, skipped = f"{FLAG}break_{name}", f"{FLAG}continue_{name}"
        node.body, flags = self.block(node.body, name)
        if skipped in flags:
            node.body = parsed(f"{skipped} = False", node) + node.body
        stops = flags - {skipped}
        otherwise, later = self.block(node.orelse, outer)
        node.stops, node.orelse = sorted(stops), []
        before = parsed(f"{broke} = False", node) if broke in flags else []
        return [*before, node, *_unless(stops, otherwise)], (stops - {broke}) | later
