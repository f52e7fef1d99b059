"""Parses a Python file, and notes what each scope binds each name to."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from refluid.checking.control_flow import Flow, flow_into
from refluid.checking.parsing import parse_file

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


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


@dataclass(frozen=True)
class Definition:
    """A function or a class."""

    node: ast.FunctionDef | ast.ClassDef
    file: "SourceFile"


# None is a binding whose value cannot be told, such as a parameter.
Binding = Import | Assignment | Definition | None


@dataclass(eq=False)
class LexicalScope:
    """Every binding of each name, in any order. A target such as `self.layers` counts as a name."""

    file: "SourceFile"
    parent: "LexicalScope | None" = None
    is_class: bool = False
    function: ast.AST | None = None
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
    flow: Flow

    @property
    def body(self) -> "Body":
        function = next((each.function for each in self.scope.outwards() if each.function), None)
        return self.scope.file.path, function or ("main" if self.flow.in_main else "import")


# Code that runs as a whole: a function, or a file's "import" or "main" part.
Body = tuple[Path, ast.AST | str]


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
        tree, self.python2_line = parse_file(path)
        # A stack, since generated code nests deeper than Python recurses.
        pending: list[tuple[ast.AST, LexicalScope, Flow]] = [(tree, self.top, Flow())]
        while pending:
            node, scope, flow = pending.pop()
            self._note_bindings(node, scope)
            self._note_use(node, scope, flow)
            if children := _children(node, scope):
                flows = flow_into(node, flow)
                pending += [(c, inner, flows.get(c, flow)) for c, inner in reversed(children)]

    def _note_use(self, node: ast.AST, scope: LexicalScope, flow: Flow) -> None:
        match node:
            case ast.Import() | ast.ImportFrom() | ast.Call():
                self.uses.append(Use(node, scope, flow))
            case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
                self.uses.append(Use(node, scope, flow))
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
            case ast.For(ast.Name() as target, ast.List(values) | ast.Tuple(values)) if values:
                self._assigned[target] = Assignment(values[0], scope)
                for value in values[1:]:
                    scope.bind(target.id, Assignment(value, scope))
            case ast.Global():
                scope.borrowed |= dict.fromkeys(node.names, self.top)
            case ast.Nonlocal():
                scope.borrowed |= {name: scope.owner_of(name) or scope for name in node.names}
            case ast.arg(arg=name) | ast.ExceptHandler(name=str(name)):
                scope.bind(name, None)
            case ast.FunctionDef(name) | ast.ClassDef(name):
                scope.bind(name, Definition(node, self))
            case ast.AsyncFunctionDef(name) | ast.MatchAs(name=str(name)):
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
            inner.function = node
            children = [*ast.iter_child_nodes(node.args), *children[1:]]
        body = set(node.body) if isinstance(node.body, list) else {node.body}
        return [(c, inner if c in body or isinstance(c, ast.arg) else scope) for c in children]
    return [(child, scope) for child in children]
