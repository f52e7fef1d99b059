"""Rewrites a function's source, so that `_jit` decides its control flow when it runs."""

import ast
import copy
import inspect
from functools import lru_cache
from types import CodeType
from typing import Any

from paddle._src.fluid.dygraph.jit.jumps import SCOPES, in_scope, parsed, remove_jumps

RUNTIME, FACTORY = "_jit", "_translated_"
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def rewritten_source(code: CodeType) -> str | None:
    found = _rewritten(code)
    return found and ast.unparse(found[0])


@lru_cache(4096)
def rewritten_code(code: CodeType, filename: str) -> CodeType | None:
    """It has the file and the lines of the original, and `_jit` as one more free variable.

    Code objects from different files can be equal, so the cache needs the name.
    """
    if (found := _rewritten(code)) is None:
        return None
    function, owner = found
    # The class makes private names come out the same.
    free = ", ".join({RUNTIME, *code.co_freevars})
    (outer,) = parsed(f"class {owner}:\n def {FACTORY}({free}): pass", function)
    function.name = "_function_"
    outer.body[0].body = [function]
    compiled = compile(ast.fix_missing_locations(ast.Module([outer], [])), filename, "exec")
    for name in owner, FACTORY, function.name:
        compiled = next(c for c in compiled.co_consts if getattr(c, "co_name", "") == name)
    return compiled.replace(co_name=code.co_name)


@lru_cache(8)
def _definitions(source: str) -> list[tuple[Any, str]]:
    """A file's functions, each with the name of the class that it stands in."""
    found, waiting = [], [(ast.parse(source), "_")]
    while waiting:
        node, owner = waiting.pop()
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            found.append((node, owner))
        owner = node.name if isinstance(node, ast.ClassDef) else owner
        waiting += ((child, owner) for child in ast.iter_child_nodes(node))  # type: ignore[misc]
    return found


def _rewritten(code: CodeType) -> tuple[ast.FunctionDef, str] | None:
    """None for a generator, and for a function whose source cannot be found."""
    try:
        definitions = _definitions("".join(inspect.findsource(code)[0]))
    except (OSError, SyntaxError):
        return None
    matches = [
        (node, owner)
        for node, owner in definitions
        if getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    ]
    if len(matches) > 1:
        matches = _innermost_lambda(matches, code)
    if len(matches) != 1 or code.co_flags & _SUSPENDS:
        return None
    function = copy.deepcopy(matches[0][0])
    if isinstance(function, ast.Lambda):
        (named,) = parsed("def anonymous(): return None", function)
        named.args, named.body[0].value, function = function.args, function.body, named
    function.decorator_list = []
    remove_jumps(function)
    _Rewriter(function, matches[0][1]).rewrite()
    return ast.fix_missing_locations(function), matches[0][1]


def _innermost_lambda(candidates: list[tuple[Any, str]], code: CodeType) -> list[tuple[Any, str]]:
    """Of several on one line, the one whose body holds the code's instructions."""
    starts = [(line, column) for line, _, column, end in code.co_positions() if end]
    bodies = ((node.body, node, owner) for node, owner in candidates)
    around = {
        (body.lineno, body.col_offset): (node, owner)
        for body, node, owner in bodies
        if starts
        and (body.lineno, body.col_offset) <= min(starts)
        and max(starts) < (body.end_lineno, body.end_col_offset)
    }
    return [around[max(around)]] if around else []


def _assigned(*nodes: ast.AST) -> set[str]:
    names, found = set(), list(in_scope(*nodes))
    targets = (node.target for node in found if isinstance(node, ast.comprehension))
    private = {node for target in targets for node in ast.walk(target)}
    for node in found:
        if isinstance(node, ast.Name):
            if not (isinstance(node.ctx, ast.Load) or node in private):
                names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "name", None), str):
            names.add(name)
    return names


def _call(name: str, at: ast.AST, *arguments: ast.expr) -> Any:
    call = parsed(f"{RUNTIME}.{name}()", at)[0].value
    call.args = list(arguments)
    return call


def _lazy(value: ast.expr) -> ast.expr:
    function = parsed("lambda: None", value)[0].value
    function.body = value
    return function


def _binds(node: ast.AST) -> bool:
    """An assignment expression cannot move into a lambda."""
    return any(isinstance(each, ast.NamedExpr) for each in ast.walk(node))


class _Rewriter(ast.NodeTransformer):
    """Nested functions are left alone, and are rewritten if they are called."""

    def __init__(self, function: ast.FunctionDef, owner: str) -> None:
        self._function, self._owner, self._count = function, owner.lstrip("_"), 0
        self._declared = {
            kind: {name for n in in_scope(*function.body) if type(n) is kind for name in n.names}
            for kind in (ast.Global, ast.Nonlocal)
        }
        self._shared: set[str] = set()

    def rewrite(self) -> None:
        function = self._function
        self.generic_visit(body := ast.Module(function.body, []))
        outer, free = self._declared[ast.Global], self._declared[ast.Nonlocal]
        # An annotation makes a name local without giving it a value.
        lines = [f"{name}: object" for name in sorted(self._shared - free)]
        function.body = parsed("\n".join(_declarations(outer, free) + lines), function) + body.body

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.Global | ast.Nonlocal):
            return parsed("pass", node)
        return node if isinstance(node, (*SCOPES, ast.pattern)) else super().visit(node)

    def _define(self, role: str, at: ast.stmt, body: list[ast.stmt], parameter: str = "") -> Any:
        self._count += 1
        (function,) = parsed(f"def _{role}_{self._count}({parameter}): pass", at)
        names, outer = _assigned(*body), self._declared[ast.Global]
        self._shared |= names - outer
        self.generic_visit(module := ast.Module(body, []))
        lines = _declarations(names & outer, names - outer)
        function.body = parsed("\n".join(lines), at) + module.body or function.body
        return function

    def _run(self, name: str, at: ast.stmt, first: ast.expr, *functions: Any) -> list[ast.stmt]:
        names = (parsed(function.name, at)[0].value for function in functions)
        (statement,) = parsed("None", at)
        statement.value = _call(name, at, first, *names)
        return [*functions, statement]

    def _test(self, node: ast.expr) -> ast.expr:
        """Marks a value of which only the truth is wanted."""
        if isinstance(node, ast.BoolOp):
            node.values = list(map(self._test, node.values))
            return node
        return _call("truth", node, node)

    def _stops(self, node: Any) -> ast.expr:
        return parsed(f"lambda: [{', '.join(node.stops)}]", node)[0].value

    def visit_If(self, node: ast.If) -> Any:
        branches = self._define("then", node, node.body), self._define("else", node, node.orelse)
        return self._run("branch", node, self.visit(self._test(node.test)), *branches)

    def visit_While(self, node: ast.While) -> Any:
        (result,) = parsed("return None", node)
        result.value = self._test(node.test)
        parts = self._define("test", node, [result]), self._define("body", node, node.body)
        return self._run("while_loop", node, self._stops(node), *parts)

    def visit_For(self, node: ast.For) -> Any:
        (first,) = parsed("_ = _item_", node)
        first.targets = [node.target]
        body = self._define("body", node, [first, *node.body], "_item_")
        statements: list[Any] = self._run("for_loop", node, self._stops(node), body)
        statements[-1].value.args.insert(1, self.visit(node.iter))
        return statements

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value is None:
            return parsed("pass", node)
        return self.visit(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        """An attribute is first read on its own, so that the program is known to depend on it."""
        target = ast.unparse(node.target)
        is_path = "." in target and all(map(str.isidentifier, target.split(".")))
        reads = parsed(target, node) if is_path else []
        return [*map(self.visit, reads), self.generic_visit(node)]

    def visit_Raise(self, node: ast.Raise) -> Any:
        return [*parsed(f"{RUNTIME}.before_raise()", node), node]

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if _binds(node):
            return self.generic_visit(node)
        sides = (_lazy(self.visit(side)) for side in (node.body, node.orelse))
        return _call("branch", node, self.visit(self._test(node.test)), *sides)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        self.generic_visit(node)
        if _binds(node):
            return node
        *others, result = node.values
        for value in reversed(others):
            result = _call(f"{type(node.op).__name__.lower()}_", node, value, _lazy(result))
        return result

    def visit_Compare(self, node: ast.Compare) -> Any:
        middle = node.comparators[:-1]
        if not middle or not all(isinstance(each, ast.Name | ast.Constant) for each in middle):
            return self.generic_visit(node)
        pairs = zip([node.left, *middle], node.ops, node.comparators)
        parts = [ast.copy_location(ast.Compare(a, [op], [b]), node) for a, op, b in pairs]
        return self.visit(ast.copy_location(ast.BoolOp(ast.And(), list(parts)), node))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return _call("not_", node, self.visit(self._test(node.operand)))
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) or node.attr.endswith("__"):
            return node
        is_private = self._owner and node.attr.startswith("__")
        name = f"_{self._owner}{node.attr}" if is_private else node.attr
        return _call("attribute", node, node.value, ast.Constant(name))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _call("Indexed", node, node.value)
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        if ast.unparse(node.func).startswith(f"{RUNTIME}."):
            node.args = list(map(self.visit, node.args))
            return node
        parameters = [*self._function.args.posonlyargs, *self._function.args.args]
        if ast.unparse(node) == "super()" and parameters:
            return parsed(f"super(__class__, {parameters[0].arg})", node)[0].value
        self.generic_visit(node)
        node.func = _call("callee", node, node.func)
        return node


def _declarations(outer: set[str], free: set[str]) -> list[str]:
    kinds = ("global", outer), ("nonlocal", free)
    return [f"{kind} {', '.join(sorted(names))}" for kind, names in kinds if names]
