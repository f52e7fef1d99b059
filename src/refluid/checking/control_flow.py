"""Under what conditions a piece of code runs, within its own function or file."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

_VERSION_TEST = re.compile(r"py_?[23]|python_?[23]|version", re.IGNORECASE)
_LOOKUP_ERRORS = {"AttributeError", "ImportError", "ModuleNotFoundError", "NotImplementedError"}
# A longer body under `except Exception` is the script's work, and not a probe for a name.
_MAX_PROBE_LINES = 5


@dataclass(frozen=True, slots=True)
class Flow:
    in_branch: bool = False
    # Under `if __name__ == "__main__"`.
    in_main: bool = False
    # Under a `try` or near a test of versions, where code for several Pythons is usual.
    portable: bool = False
    # The tests that lead here, each with the outcome that does.
    conditions: tuple[tuple[ast.expr, bool], ...] = ()
    # The `try` that survives a missing name here, and the one whose failure leads here.
    caught_by: ast.Try | None = None
    fallback_of: ast.Try | None = None

    def given(self, test: ast.expr, outcome: bool) -> "Flow":
        return replace(self, in_branch=True, conditions=(*self.conditions, (test, outcome)))


def flow_into(node: ast.AST, flow: Flow) -> dict[ast.AST, Flow]:
    """The flow at each child of a node."""
    if _is_portable(node):
        flow = replace(flow, portable=True)
    flows = dict.fromkeys(ast.iter_child_nodes(node), flow)
    for children, inner in _parts(node, flow):
        flows |= dict.fromkeys(children, inner)
    for block in (getattr(node, "body", None), getattr(node, "orelse", None)):
        if isinstance(block, list):
            _note_early_exits(block, flows)
    return flows


def _parts(node: ast.AST, flow: Flow) -> Iterator[tuple[list, Flow]]:
    match node:
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
            yield node.body, replace(flow, in_main=True)
            yield node.orelse, replace(flow, in_branch=True)
        case ast.If():
            yield node.body, flow.given(node.test, True)
            yield node.orelse, flow.given(node.test, False)
        case ast.IfExp():
            yield [node.body], flow.given(node.test, True)
            yield [node.orelse], flow.given(node.test, False)
        case ast.BoolOp(operator, [first, *others]):
            yield others, flow.given(first, isinstance(operator, ast.And))
        case ast.Match():
            yield node.cases, replace(flow, in_branch=True)
        case ast.Try() if any(_survives_lookup(node, each) for each in node.handlers):
            yield node.body, replace(flow, caught_by=node)
            yield node.handlers, replace(flow, fallback_of=node)
            yield node.orelse, replace(flow, in_branch=True)
        case ast.Try():
            yield node.handlers, replace(flow, in_branch=True)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            body = node.body if isinstance(node.body, list) else [node.body]
            yield body, Flow(portable=flow.portable, conditions=flow.conditions)


def _note_early_exits(block: list[ast.stmt], flows: dict[ast.AST, Flow]) -> None:
    flow = None
    for statement in block:
        flows[statement] = flow or flows[statement]
        match statement:
            case ast.If(test, [*_, ast.Return() | ast.Continue() | ast.Break()]):
                flow = flows[statement].given(test, False)


def _survives_lookup(node: ast.Try, handler: ast.ExceptHandler) -> bool:
    match handler.body[-1]:
        case ast.Raise() | ast.Expr(ast.Call(ast.Name("exit") | ast.Attribute(attr="exit"))):
            return False
    caught = _words(handler.type) if handler.type else {"Exception"}
    is_probe = handler.lineno - node.body[0].lineno <= _MAX_PROBE_LINES or all(
        isinstance(each, ast.Import | ast.ImportFrom) for each in node.body
    )
    return bool(caught & _LOOKUP_ERRORS or (is_probe and caught & {"Exception", "BaseException"}))


def _is_portable(node: ast.AST) -> bool:
    if isinstance(node, ast.FunctionDef):
        # One version's branch may return early, and leave the rest to the other.
        return any(isinstance(each, ast.If) and _is_portable(each) for each in node.body)
    if isinstance(node, ast.If | ast.IfExp | ast.BoolOp):
        test = node.values[0] if isinstance(node, ast.BoolOp) else node.test
        return any(map(_VERSION_TEST.search, _words(test)))
    return isinstance(node, ast.Try)


def _words(node: ast.expr) -> set[str]:
    return {getattr(each, "id", "") + getattr(each, "attr", "") for each in ast.walk(node)}
