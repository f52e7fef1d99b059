"""Checks the names, calls and operators in one Python file."""

import ast
import inspect
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeGuard

from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.later_names import is_later_name
from paddle._src.refusals import is_unsupported, refused_arguments
from refluid.checking import python2
from refluid.checking.findings import Finding, Kind
from refluid.checking.resolver import UNREADABLE, Resolver, Symbols
from refluid.checking.saved import operator_error
from refluid.checking.source import Body, Definition, Import, SourceFile, Use
from refluid.checking.symbols import Known, Missing, Undeclared, original_lacks
from refluid.errors import near_match

# A finding without its place.
Diagnostic = tuple[Kind, str, str]
_REMOVED_FROM_SCIPY = ("imread", "imresize", "imrotate", "imsave", "toimage")
_OPERATOR_METHODS = {"append_op": 0, "prepend_op": 0, "_prepend_op": 0, "_insert_op": 1}


@dataclass
class Script:
    """What one file needs, and what its code leads to."""

    # Each finding with the code that always meets it, or None if it is on a branch.
    findings: list[tuple[Finding, Body | None]] = field(default_factory=list)
    # The imports and calls that each body makes with no condition.
    leads_to: dict[Body, set[Body]] = field(default_factory=lambda: defaultdict(set))
    imported_files: set[Path] = field(default_factory=set)
    unread_packages: set[str] = field(default_factory=set)
    cuda_lines: set[int] = field(default_factory=set)
    has_main: bool = False


def check_script(path: Path, shown: str, resolver: Resolver) -> Script:
    line = None
    try:
        return _check_file(resolver.read(path), shown, resolver)
    except SyntaxError as error:
        line = error.lineno or None
        fault: Diagnostic = "unreadable", shown, f"Python cannot read this: {error.msg}"
    except UNREADABLE as error:
        cause = "it nests too deeply" if isinstance(error, RecursionError | MemoryError) else error
        fault = "unreadable", shown, f"cannot be checked: {cause}"
    return Script([(Finding(shown, line, *fault), (path, "import"))])


def _check_file(file: SourceFile, shown: str, resolver: Resolver) -> Script:
    script = Script(has_main=any(use.flow.in_main for use in file.uses))
    if file.python2_line:
        finding = Finding(shown, file.python2_line, *_python2("syntax", "this line's syntax"))
        script.findings.append((finding, (file.path, "import")))
    failing_tries = set()
    for use in file.uses:
        flow = use.flow
        if any(_outcome(test, use, resolver) is (not needed) for test, needed in flow.conditions):
            continue
        findings = list(_findings(use, shown, resolver))
        is_certain = not (flow.in_branch or flow.caught_by)
        if flow.caught_by:
            failing_tries |= {flow.caught_by} if findings else set()
            findings = [each for each in findings if each.kind in ("argument", "operator")]
        if flow.fallback_of and flow.fallback_of not in failing_tries:
            findings, is_certain = [], False
        script.findings += [(each, use.body if is_certain else None) for each in findings]
        _note_destinations(script, use, is_certain, resolver)
    for line in file.print_statements:
        script.findings.append((Finding(shown, line, *_python2("print", "print >>")), None))
    return script


def _outcome(test: ast.expr, use: Use, resolver: Resolver) -> bool | None:
    """What a test for a name comes to on refluid. None for any other test."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            outcome = _outcome(operand, use, resolver)
            return None if outcome is None else not outcome
        case ast.BoolOp(operator, values):
            decisive = isinstance(operator, ast.Or)
            outcomes = {_outcome(each, use, resolver) for each in values}
            return decisive if decisive in outcomes else None if None in outcomes else not decisive
        case ast.Call(ast.Name("hasattr"), [owner, ast.Constant(str(name))]) | ast.Compare(
            ast.Constant(str(name)), [ast.In()], [ast.Call(ast.Name("dir"), [owner])]
        ):
            match resolver.expression(ast.Attribute(owner, name), use.scope):
                case [Missing() | Undeclared()]:
                    return False
                case [Known()]:
                    return True
    return None


def _note_destinations(script: Script, use: Use, is_certain: bool, resolver: Resolver) -> None:
    bodies: list[Body] = []
    for source in _imports(use.node):
        parts = [*source.module.split("."), source.name or ""]
        for count in range(1, len(parts) + 1):
            prefix = Import(".".join(parts[:count]), None, source.level)
            module = resolver.local_module(prefix, use.scope.file)
            if module and (path := module.file):
                script.imported_files.add(path)
                bodies.append((path, "import"))
            elif count == 1 and is_certain and not (module or source.level):
                script.unread_packages.add(parts[0])
    if not is_certain:
        return
    if isinstance(use.node, ast.Call):
        match resolver.expression(use.node.func, use.scope):
            case [Definition(ast.ClassDef(body=members), file)]:
                bodies += [(file.path, m) for m in members if getattr(m, "name", "") == "__init__"]
            case [Definition(function, file)]:
                bodies.append((file.path, function))
            case [Known(name)] if name.endswith(".CUDAPlace"):
                script.cuda_lines.add(use.node.lineno)
    script.leads_to[use.body].update(bodies)


def _imports(node: ast.AST) -> list[Import]:
    if isinstance(node, ast.ImportFrom):
        names = (None if alias.name == "*" else alias.name for alias in node.names)
        return [Import(node.module or "", name, node.level) for name in names]
    return [Import(alias.name) for alias in node.names] if isinstance(node, ast.Import) else []


def _findings(use: Use, shown: str, resolver: Resolver) -> Iterator[Finding]:
    node, scope = use.node, use.scope
    if isinstance(node, ast.Import | ast.ImportFrom):
        meanings = [resolver.imported(source, scope.file) for source in _imports(node)]
    else:
        meanings = [resolver.expression(node, scope)]
    if isinstance(node, ast.Call):
        callees = resolver.expression(node.func, scope)
        meanings.append([each.method if isinstance(each, Undeclared) else None for each in callees])
    for candidates in meanings:
        missing = [each for each in candidates if _is_missing(each)]
        # A name with several bindings needs one that works. A string names each of its values.
        if len(missing) == len(candidates) or _is_getattr(node):
            for each in missing:
                yield from _missing(each, use, shown)
    for diagnostic in _diagnostics(use, resolver):
        yield Finding(shown, node.lineno, *diagnostic)


def _is_missing(symbol: object) -> TypeGuard[Known | Missing]:
    return isinstance(symbol, Missing) or (
        isinstance(symbol, Known) and is_unsupported(symbol.value)
    )


def _is_getattr(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "getattr"


def _missing(symbol: Known | Missing, use: Use, shown: str) -> Iterator[Finding]:
    name, line = symbol.name, use.node.lineno
    if isinstance(symbol, Known):
        # A refused name exists, so only a call of it fails.
        yield Finding(shown, line, "name", name, f"refluid does not offer {name}.", "branch")
    elif is_later_name(name):
        message = f"{name} belongs to the API of PaddlePaddle 2."
        yield Finding(shown, line, "paddle2", name, message, original_lacks=True)
    elif not name.startswith("numpy."):
        message = f"refluid does not offer {name}.{symbol.hint}"
        yield Finding(shown, line, "name", name, message, original_lacks=original_lacks(symbol))
    elif not use.flow.portable:
        yield Finding(shown, line, "numpy", name, f"current NumPy has no {name}.")


def _diagnostics(use: Use, resolver: Resolver) -> Iterator[Diagnostic]:
    node, scope = use.node, use.scope
    if isinstance(node, ast.Call):
        callees = resolver.expression(node.func, scope)
        yield from _check_call(node, callees)
        yield from _check_operator(node, callees, use, resolver)
    if use.flow.portable:
        return
    for source in _imports(node):
        if source.module == "scipy.misc" and source.name in _REMOVED_FROM_SCIPY:
            name = f"scipy.misc.{source.name}"
            yield "scipy", name, f"current SciPy has no {name}. Use Pillow or imageio."
        is_old = source.module in python2.MODULES and not source.level
        if is_old and not resolver.local_module(source, scope.file):
            yield _python2(source.module, source.module)
    if (
        isinstance(node, ast.Name)
        and node.id in python2.BUILTINS
        and not resolver.name(node.id, scope)
    ):
        yield _python2(node.id, node.id)


def _python2(name: str, subject: str) -> Diagnostic:
    replacement = python2.BUILTINS.get(name) or python2.MODULES.get(name)
    advice = f" Python 3 has {replacement}." if replacement else ""
    return "python2", name, f"{subject} is Python 2.{advice}"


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


def _check_operator(
    call: ast.Call, callees: Symbols, use: Use, resolver: Resolver
) -> Iterator[Diagnostic]:
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    named = []
    # A block or a helper is mostly a parameter, of unknown class, so the method's name decides.
    if (position := _OPERATOR_METHODS.get(getattr(call.func, "attr", ""))) is not None:
        named = [keywords["type"]] if "type" in keywords else call.args[position : position + 1]
    elif "act" in keywords and any(isinstance(each, Known) for each in callees):
        named = [keywords["act"]]
    for argument in named:
        for op_type in resolver.expression(argument, use.scope):
            if op_type and isinstance(op_type, str) and (message := operator_error(op_type)):
                yield "operator", op_type, message
