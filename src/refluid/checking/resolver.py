"""Follows an expression back, through aliases and the project's own modules, to what it means.

Order is ignored, so a name has a symbol for each of its bindings. It is missing only if all are.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path

from refluid.checking import installed, symbols
from refluid.checking.source import (
    Assignment,
    Binding,
    Definition,
    Import,
    LexicalScope,
    SourceFile,
    dotted,
)
from refluid.checking.symbols import Instance, Known, Missing, Undeclared
from refluid.errors import Unsupported

UNREADABLE = (SyntaxError, OSError, ValueError, Unsupported, RecursionError, MemoryError)
_MAX_CANDIDATES = 32
_MAX_FOLDERS_UP = 4
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+")


@dataclass(frozen=True)
class Local:
    """A module or a package that is read and not imported, as a path without `.py`."""

    stem: Path

    @property
    def file(self) -> Path | None:
        options = (self.stem / "__init__.py", self.stem.parent / f"{self.stem.name}.py")
        return next((path for path in options if path.is_file()), None)

    @property
    def exists(self) -> bool:
        return bool(self.file) or self.stem.is_dir()


Symbols = list[symbols.Symbol | Local | Definition | str]


class Resolver:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._installed_in = cache(installed.folder_holding)
        self._modules: dict[tuple[str, int, Path], Local | None] = {}
        self._files: dict[Path, SourceFile] = {}
        self._names: dict[tuple[LexicalScope, str], Symbols] = {}

    def read(self, path: Path) -> SourceFile:
        if path not in self._files:
            self._files[path] = SourceFile(path)
        return self._files[path]

    def expression(self, node: ast.expr, scope: LexicalScope) -> Symbols:
        match node:
            case ast.Constant(str(text)):
                return [text]
            case ast.Constant(None):
                return []  # A placeholder, as in `except ImportError: fluid = None`.
            case ast.Name():
                return self.name(node.id, scope) or [None]
            case ast.Attribute():
                if (path := dotted(node)) and scope.owner_of(path):
                    return self.name(path, scope) or [None]
                return self._attribute(self.expression(node.value, scope), node.attr, scope.file)
            case ast.Call(ast.Name("getattr"), [owner, named]):
                owners = self.expression(owner, scope)
                found: Symbols = []
                for name in self.expression(named, scope):
                    is_text = isinstance(name, str)
                    found += self._attribute(owners, str(name), scope.file) if is_text else [None]
                return found
            case ast.Call(ast.Name("eval"), [ast.Constant(str(text))]) if _DOTTED.fullmatch(text):
                return self.expression(ast.parse(text, mode="eval").body, scope)
            case ast.Call(
                ast.Name("import_module") | ast.Attribute(attr="import_module"),
                [ast.Constant(str(text))],
            ):
                return [symbols.imported(text)]
            case ast.Call():
                callees = self.expression(node.func, scope)
                return [symbols.result_of(c) if isinstance(c, Known) else None for c in callees]
            case ast.IfExp():
                return self.expression(node.body, scope) + self.expression(node.orelse, scope)
        return [None]

    def name(self, name: str, scope: LexicalScope) -> Symbols:
        """Empty for a name that nothing binds."""
        owner = scope.owner_of(name) or scope.file.top
        if (owner, name) not in self._names:
            # This answers a binding that leads back to its own name.
            self._names[owner, name] = [None] if name in owner.bindings else []
            if name in owner.bindings:
                found = [m for each in owner.bindings[name] for m in self._bound(each, owner.file)]
            else:
                found = self._from_star_imports(name, owner.file)
            found = list(dict.fromkeys(found))
            self._names[owner, name] = found if len(found) <= _MAX_CANDIDATES else [None]
        return self._names[owner, name]

    def imported(self, source: Import, file: SourceFile) -> Symbols:
        if source.level == 0 and symbols.is_checked(source.module):
            found: Symbols = [symbols.imported(source.module)]
        else:
            found = [self.local_module(source, file)]
        return self._attribute(found, source.name, file) if source.name else found

    def local_module(self, source: Import, file: SourceFile) -> Local | None:
        """A module of the project, or of an installed package that is built on Paddle."""
        key = source.module, source.level, file.path
        if key not in self._modules:
            parts = source.module.split(".")
            options = (Local(each.joinpath(*parts)) for each in self._search_path(source, file))
            self._modules[key] = next((each for each in options if each.exists), None)
        return self._modules[key]

    def _search_path(self, source: Import, file: SourceFile) -> Iterator[Path]:
        if source.level:
            yield from file.path.parents[source.level - 1 : source.level]
            return
        package = source.module.partition(".")[0]
        if symbols.is_checked(package):
            return
        # Scripts add the folders above them to `sys.path`, so any within the project will do.
        yield from (each for each in file.path.parents if each.is_relative_to(self._root))
        if folder := self._installed_in(package):
            yield folder
        elif not installed.is_installed(package):
            above = file.path.parents[:_MAX_FOLDERS_UP]
            yield from (each for each in above if Local(each / package).file)

    def _bound(self, binding: Binding, file: SourceFile) -> Symbols:
        match binding:
            case Assignment(value, scope):
                return self.expression(value, scope)
            case Import(module, None, 0) if symbols.is_checked(module):
                # `import a.b as c` takes attributes, and a function may hide a module.
                package, *parts = module.split(".")
                return [reduce(symbols.attribute, parts, symbols.imported(package))]
            case Definition():
                return [binding]
            case Import():
                return self.imported(binding, file)
        return [None]

    def _from_star_imports(self, name: str, file: SourceFile) -> Symbols:
        for source in reversed(file.star_imports):
            match self.imported(source, file):
                case [Known() as module] if name in symbols.exported(module):
                    return [symbols.attribute(module, name)]
                case [Local() as local] if found := self._defined_in(local, name):
                    return found
        return []

    def _defined_in(self, module: Local, name: str) -> Symbols:
        try:
            return self.name(name, self.read(path).top) if (path := module.file) else []
        except UNREADABLE:
            return []  # That file has a finding of its own.

    def _attribute(self, owners: Symbols, name: str, file: SourceFile) -> Symbols:
        found: Symbols = []
        for owner in owners:
            if isinstance(owner, Local):
                inner = Local(owner.stem / name)
                is_module = name.isidentifier() and inner.exists
                found += [inner] if is_module else self._defined_in(owner, name) or [None]
            elif isinstance(owner, str | Definition):
                found.append(None)
            else:
                symbol = symbols.attribute(owner, name)
                added = isinstance(owner, Instance) and name in file.set_attributes
                found.append(None if added and isinstance(symbol, Missing | Undeclared) else symbol)
        return [each for each in found if not isinstance(each, Missing)] or found
