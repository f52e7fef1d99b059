"""Rewrites what parses in both Pythons and means something else in Python 2."""

import ast
from pathlib import Path
from typing import Any

from refluid.launching.python2 import runtime

_RENAMED_METHODS = {
    "next": "__next__",
    "__div__": "__truediv__",
    "__rdiv__": "__rtruediv__",
    "__idiv__": "__itruediv__",
}


def rewrite(tree: ast.Module, folder: Path, package: str, futures: set[str]) -> ast.Module:
    """`folder` holds the module, and `package` is empty unless it is imported as part of one."""
    tree.body = [each for each in tree.body if getattr(each, "module", "") != "__future__"]
    if "division" not in futures:
        _ClassicDivision().visit(tree)
    if package and "absolute_import" not in futures:
        _ImplicitRelativeImports(folder, package).visit(tree)
    _Methods().visit(tree)
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    # `setdefault`, because an earlier cell of a notebook may have bound the name.
    prelude = f"import {runtime.__name__} as __python2__\n" + "".join(
        f"globals().setdefault({name!r}, __python2__.BUILTINS[{name!r}])\n"
        for name in runtime.BUILTINS
        if name in names
    )
    start = int(ast.get_docstring(tree) is not None)
    if tree.body[start:]:
        tree.body[start:start] = _statements(prelude, tree.body[start])
    return ast.fix_missing_locations(tree)


def _statements(source: str, location: ast.AST) -> list[ast.stmt]:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        ast.copy_location(node, location)
    return tree.body


def _call(function: str, *arguments: ast.expr, location: ast.AST) -> ast.Call:
    callee = ast.Attribute(ast.Name("__python2__", ast.Load()), function, ast.Load())
    return ast.copy_location(ast.Call(callee, list(arguments), []), location)


class _ClassicDivision(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Div):
            return node
        return _call("divide", node.left, node.right, location=node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt | list[ast.stmt]:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Div):
            return node
        # The object and the index of `f()[g()] /= x` are evaluated once, into temporaries.
        target: Any = node.target
        before: list[ast.stmt] = []
        after: list[ast.stmt] = []
        for field in "value", "slice":
            if hasattr(target, field):
                name = f"__python2_{field}__"
                before.append(ast.Assign([ast.Name(name, ast.Store())], getattr(target, field)))
                after.append(ast.Delete([ast.Name(name, ast.Del())]))
                setattr(target, field, ast.Name(name, ast.Load()))
        current = type(target)(**dict(ast.iter_fields(target), ctx=ast.Load()))
        assign = ast.Assign([target], _call("divide_in_place", current, node.value, location=node))
        return [ast.copy_location(each, node) for each in (*before, assign, *after)]


class _Methods(ast.NodeTransformer):
    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        self.generic_visit(node)
        methods = {each.name for each in node.body if isinstance(each, ast.FunctionDef)}
        for old, new in _RENAMED_METHODS.items():
            if old in methods and new not in methods:
                node.body += _statements(f"{new} = {old}", node)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr in ("decode", "next", "sort"):
            node.func = _call(f"get_{node.func.attr}", node.func.value, location=node)
        return node


class _ImplicitRelativeImports(ast.NodeTransformer):
    """Inside a package, `import x` looked beside the module first."""

    def __init__(self, folder: Path, package: str) -> None:
        self._folder, self._package = folder, package

    def _is_sibling(self, module: str) -> bool:
        path = self._folder / module.partition(".")[0]
        return path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        if not node.level and node.module and self._is_sibling(node.module):
            node.level = 1
        return node

    def visit_Import(self, node: ast.Import) -> ast.stmt:
        aliases = []
        for alias in node.names:
            top = alias.name.partition(".")[0]
            if not self._is_sibling(top):
                aliases.append(alias)
                continue
            aliases.append(
                ast.alias(f"{self._package}.{alias.name}", alias.asname or "__python2_module__")
            )
            if not alias.asname:  # `import a.b` binds `a`
                aliases.append(ast.alias(f"{self._package}.{top}", top))
        node.names = aliases
        return node
