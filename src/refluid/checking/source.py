"""Parses a Python file, and notes what each scope binds each name to."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from refluid.errors import FormatError

MAX_SOURCE_BYTES = 2**23
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_VERSION_TEST = re.compile(r"py_?[23]|python_?[23]|version", re.IGNORECASE)


@dataclass(frozen=True)
class Import:
    """A module, or one name in it. `level` counts the dots of a relative import."""

    module: str
    name: str | None = None
    level: int = 0


@dataclass(frozen=True)
class Assignment:
    value: ast.expr
    scope: "LexicalScope"


# None is a binding whose value cannot be told, such as a parameter.
Binding = Import | Assignment | None


@dataclass(eq=False)
class LexicalScope:
    """Every binding of each name, in any order. A target such as `self.layers` counts as a name."""

    file: "SourceFile"
    parent: "LexicalScope | None" = None
    is_class: bool = False
    bindings: dict[str, list[Binding]] = field(default_factory=lambda: defaultdict(list))
    # Names declared `global` or `nonlocal`, with the scope that has them.
    borrowed: dict[str, "LexicalScope"] = field(default_factory=dict)

    def outwards(self) -> Iterator["LexicalScope"]:
        scope: LexicalScope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def bind(self, name: str, binding: Binding) -> None:
        owner = self.borrowed.get(name, self)
        if name.startswith("self."):
            owner = next((scope for scope in self.outwards() if scope.is_class), self)
        elif "." in name:
            owner = self.owner_of(name.partition(".")[0]) or self.file.top
        owner.bindings[name].append(binding)

    def owner_of(self, name: str) -> "LexicalScope | None":
        for scope in self.outwards():
            visible = scope is self or not scope.is_class or name.startswith("self.")
            if visible and name in scope.bindings:
                return scope
        return None


@dataclass(frozen=True, slots=True)
class Use:
    """An import, a call, or a whole dotted name that is read."""

    node: ast.Import | ast.ImportFrom | ast.Call | ast.Name | ast.Attribute
    scope: LexicalScope
    # Under a `try` or near a test of versions, where code for several Pythons is usual.
    guarded: bool


class SourceFile:
    """Raises SyntaxError where Python would."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.top = LexicalScope(self)
        self.uses: list[Use] = []
        self.star_imports: list[Import] = []
        self.set_attributes: set[str] = set()
        self.print_statements: list[int] = []
        self._assigned: dict[ast.expr, Binding] = {}
        # A stack, since generated code nests deeper than Python recurses.
        pending: list[tuple[ast.AST, LexicalScope, bool]] = [(_parse(path), self.top, False)]
        while pending:
            node, scope, guarded = pending.pop()
            self._note_bindings(node, scope)
            self._note_use(node, scope, guarded)
            guarded = guarded or _guards(node)
            pending += reversed([(*child, guarded) for child in _children(node, scope)])

    def _note_use(self, node: ast.AST, scope: LexicalScope, guarded: bool) -> None:
        match node:
            case ast.Import() | ast.ImportFrom() | ast.Call():
                self.uses.append(Use(node, scope, guarded))
            case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
                self.uses.append(Use(node, scope, guarded))
            case ast.BinOp(left=ast.Name("print"), op=ast.RShift()):
                self.print_statements.append(node.lineno)

    def _note_bindings(self, node: ast.AST, scope: LexicalScope) -> None:
        match node:
            case ast.Import():
                for alias in node.names:
                    module = alias.name if alias.asname else alias.name.partition(".")[0]
                    scope.bind(alias.asname or module, Import(module))
            case ast.ImportFrom(names=[ast.alias("*")]):
                self.star_imports.append(Import(node.module or "", None, node.level))
            case ast.ImportFrom():
                for alias in node.names:
                    source = Import(node.module or "", alias.name, node.level)
                    scope.bind(alias.asname or alias.name, source)
            case ast.Assign():
                for target in node.targets:
                    self._note_assignment(target, node.value, scope)
            case ast.AnnAssign(value=ast.expr() as value) | ast.NamedExpr(value=value):
                self._note_assignment(node.target, value, scope)
            case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                if isinstance(node, ast.Attribute):
                    self.set_attributes.add(node.attr)
                if name := dotted(node):
                    scope.bind(name, self._assigned.pop(node, None))
            case ast.Global():
                scope.borrowed |= dict.fromkeys(node.names, self.top)
            case ast.Nonlocal():
                scope.borrowed |= {name: scope.owner_of(name) or scope for name in node.names}
            case ast.arg(arg=name) | ast.ExceptHandler(name=str(name)) | ast.ClassDef(name=name):
                scope.bind(name, None)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.MatchAs(name=str(name)):
                scope.bind(name, None)

    def _note_assignment(self, target: ast.expr, value: ast.expr, scope: LexicalScope) -> None:
        if not isinstance(target, ast.Tuple):
            self._assigned[target] = Assignment(value, scope)
        elif isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts):
            for pair in zip(target.elts, value.elts):
                self._note_assignment(*pair, scope)


def dotted(node: ast.expr) -> str | None:
    """The text of `a.b.c`, or None for any other kind of expression."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else None


def _parse(path: Path) -> ast.Module:
    if path.stat().st_size > MAX_SOURCE_BYTES:
        raise FormatError(f"it is over the limit of {MAX_SOURCE_BYTES >> 20} MB for a source file")
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(path.read_bytes(), str(path))


def _children(node: ast.AST, scope: LexicalScope) -> list[tuple[ast.AST, LexicalScope]]:
    """What is inside a node, with the scope that each part is evaluated in."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        base: ast.expr = node
        while isinstance(base, ast.Attribute):
            base = base.value
        return [] if isinstance(base, ast.Name) else [(base, scope)]
    if isinstance(node, _COMPREHENSIONS):
        scope = LexicalScope(scope.file, scope)
    elif isinstance(node, _FUNCTIONS | ast.ClassDef):
        inner = LexicalScope(scope.file, scope, is_class=isinstance(node, ast.ClassDef))
        if not isinstance(node, ast.ClassDef):
            children = [*ast.iter_child_nodes(node.args), *children[1:]]
        body = set(node.body) if isinstance(node.body, list) else {node.body}
        return [(c, inner if c in body or isinstance(c, ast.arg) else scope) for c in children]
    return [(child, scope) for child in children]


def _guards(node: ast.AST) -> bool:
    if isinstance(node, ast.FunctionDef):
        # One version's branch may return early, and leave the rest to the other.
        return any(isinstance(each, ast.If) and _guards(each) for each in node.body)
    if isinstance(node, ast.If | ast.IfExp | ast.BoolOp):
        test = node.values[0] if isinstance(node, ast.BoolOp) else node.test
        words = (getattr(each, "id", "") + getattr(each, "attr", "") for each in ast.walk(test))
        return any(map(_VERSION_TEST.search, words))
    return isinstance(node, ast.Try)
