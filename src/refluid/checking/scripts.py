"""Checks the names, calls and operators in one Python file."""

import ast
import inspect
from collections.abc import Collection, Iterator
from pathlib import Path

from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.later_names import is_later_name
from paddle._src.refusals import is_unsupported, refused_arguments
from refluid.checking import python2
from refluid.checking.findings import Finding, Kind
from refluid.checking.resolver import UNREADABLE, Local, Resolver, Symbols
from refluid.checking.saved import operator_error
from refluid.checking.source import Import, Use
from refluid.checking.symbols import Known, Missing
from refluid.errors import near_match

# A finding without its place.
Diagnostic = tuple[Kind, str, str]
_OPERATOR_METHODS = {"append_op": 0, "prepend_op": 0, "_prepend_op": 0, "_insert_op": 1}


def check_script(path: Path, shown: str, resolver: Resolver) -> list[Finding]:
    try:
        file = resolver.read(path)
        diagnostics = {
            (use.node.lineno, f) for use in file.uses for f in _diagnostics(use, resolver)
        }
    except SyntaxError as error:
        line = error.lineno or None
        if python2.explains(error):
            return [Finding(shown, line, *_python2("syntax", "this line's syntax"))]
        return [Finding(shown, line, "unreadable", shown, f"Python cannot read this: {error.msg}")]
    except UNREADABLE as error:
        cause = "it nests too deeply" if isinstance(error, RecursionError | MemoryError) else error
        return [Finding(shown, None, "unreadable", shown, f"cannot be checked: {cause}")]
    diagnostics |= {(line, _python2("print", "print >>")) for line in file.print_statements}
    return sorted(Finding(shown, line, *diagnostic) for line, diagnostic in diagnostics)


def imported_files(path: Path, resolver: Resolver) -> Iterator[Path]:
    """The project's own files that a script imports."""
    try:
        file = resolver.read(path)
    except UNREADABLE:
        return
    for source in (each for use in file.uses for each in _imports(use.node)):
        parts = [*source.module.split("."), source.name or ""]
        for count in range(1, len(parts) + 1):
            module = resolver.local_module(
                Import(".".join(parts[:count]), None, source.level), file
            )
            if isinstance(module, Local) and module.file:
                yield module.file


def _imports(node: ast.AST) -> list[Import]:
    if isinstance(node, ast.ImportFrom):
        names = (None if alias.name == "*" else alias.name for alias in node.names)
        return [Import(node.module or "", name, node.level) for name in names]
    return [Import(alias.name) for alias in node.names] if isinstance(node, ast.Import) else []


def _diagnostics(use: Use, resolver: Resolver) -> Iterator[Diagnostic]:
    node, scope = use.node, use.scope
    if isinstance(node, ast.Import | ast.ImportFrom):
        for source in _imports(node):
            yield from _missing(resolver.imported(source, scope.file), use)
            is_old = source.module in python2.MODULES and not (use.guarded or source.level)
            if is_old and not resolver.local_module(source, scope.file):
                yield _python2(source.module, source.module, python2.MODULES[source.module])
        return
    yield from _missing(resolver.expression(node, scope), use)
    if isinstance(node, ast.Call):
        yield from _check_call(node, resolver.expression(node.func, scope))
        yield from _check_operator(node, use, resolver)
    elif isinstance(node, ast.Name) and node.id in python2.BUILTINS and not use.guarded:
        is_defined = resolver.name(node.id, scope)
        if not is_defined:
            yield _python2(node.id, node.id, python2.BUILTINS[node.id])


def _python2(name: str, subject: str, replacement: str | None = None) -> Diagnostic:
    advice = f"Use {replacement}." if replacement else python2.ADVICE
    return "python2", name, f"{subject} is Python 2. {advice}"


def _refused_as_missing(symbol: object) -> object:
    if isinstance(symbol, Known) and is_unsupported(symbol.value):
        return Missing(symbol.name)
    return symbol


def _missing(candidates: Symbols, use: Use) -> Iterator[Diagnostic]:
    missing = [each for each in map(_refused_as_missing, candidates) if isinstance(each, Missing)]
    for each in missing if len(missing) == len(candidates) else ():
        if is_later_name(each.name):
            yield "paddle2", each.name, f"{each.name} belongs to the API of PaddlePaddle 2."
        elif not each.name.startswith("numpy."):
            yield "name", each.name, f"refluid does not offer {each.name}.{each.hint}"
        elif not use.guarded:
            yield "numpy", each.name, f"current NumPy has no {each.name}: see docs/migrating.md."


def _check_call(call: ast.Call, callees: Symbols) -> list[Diagnostic]:
    """A call is at fault only if it fits none of the things that it may be calling."""
    diagnostics = [
        list(_check_arguments(call, each)) if isinstance(each, Known) else [] for each in callees
    ]
    return diagnostics[0] if diagnostics and all(diagnostics) else []


def _check_arguments(call: ast.Call, callee: Known) -> Iterator[Diagnostic]:
    name, function = callee.name, callee.value
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    declared = function.__init__ if inspect.isclass(function) else function
    if is_unsupported(declared):
        yield "name", name, f"refluid does not offer {name}."
        return
    keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    if _is_spelled_earlier(call, getattr(declared, "earlier_arguments", [])):
        return
    spelling = getattr(declared, "spelling", accepts_earlier())
    is_reordered = any(_is_spelled_earlier(call, order.split()) for order in spelling.orders)
    keywords = _as_spelled_now(keywords, spelling, signature.parameters)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    unknown = [] if takes_any else [key for key in keywords if key not in signature.parameters]
    for key in unknown:
        hint = near_match(key, signature.parameters)
        yield "argument", f"{name}({key}=)", f"{name} takes no argument {key!r}.{hint}"
    if unknown:
        return
    spread = any(isinstance(each, ast.Starred) for each in call.args)
    positional = [None] * callee.bound + ([] if spread else [*call.args])
    complete = not spread and all(keyword.arg for keyword in call.keywords)
    try:
        given = (signature.bind if complete else signature.bind_partial)(*positional, **keywords)
    except TypeError as error:
        if not (is_reordered and len(call.args) > 1 and "missing" not in str(error)):
            yield "argument", name, f"this call does not fit {name}: {error}."
        return
    for key, truth in refused_arguments(declared).items():
        value = given.arguments.get(key)
        if isinstance(value, ast.Constant) and bool(value.value) == truth:
            yield "argument", f"{name}({key}=)", f"{name} refuses {key}={value.value!r:.40}."


def _as_spelled_now(
    keywords: dict[str, ast.expr], spelling: accepts_earlier, current: Collection[str]
) -> dict[str, ast.expr]:
    """The keywords that reach a function, after what it declares of its earlier ones."""
    now = {}
    for key, value in keywords.items():
        if key in current or not (key in spelling.ignored or key in spelling.handled):
            is_renamed = key not in current and spelling.renamed.get(key) in current
            now[spelling.renamed[key] if is_renamed else key] = value
    return now


def _is_spelled_earlier(call: ast.Call, names: list[str]) -> bool:
    """Whether a call fits the arguments of an earlier release, whose first was never a number."""
    if not names or len(call.args) > len(names):
        return False
    keywords = {keyword.arg for keyword in call.keywords if keyword.arg}
    match call.args:
        case [ast.Constant(int()), *_]:
            return False
        case [] if names[0] not in keywords:
            return False
    return keywords <= set(names[len(call.args) :])


def _check_operator(call: ast.Call, use: Use, resolver: Resolver) -> Iterator[Diagnostic]:
    # A block or a helper is mostly a parameter, of unknown class, so the method's name decides.
    position = _OPERATOR_METHODS.get(getattr(call.func, "attr", ""))
    if position is None:
        return
    named = [keyword.value for keyword in call.keywords if keyword.arg == "type"]
    for argument in named or call.args[position : position + 1]:
        for op_type in resolver.expression(argument, use.scope):
            if isinstance(op_type, str) and (message := operator_error(op_type)):
                yield "operator", op_type, message
