"""Python 2's syntax and renamed modules, by fissix, with the file's own line numbers kept."""

import ast
import warnings
from functools import cache
from typing import Any

from fissix import refactor
from fissix.pgen2 import token
from fissix.pgen2.parse import ParseError
from fissix.pgen2.tokenize import TokenError

# These would break `np.sort(x)`, `tar.next()`, and a script beside an `__init__.py`, or import a
# name after its use. `semantics` does their work, knowing the values and the package.
_GUESSING = ("fix_import", "fix_next", "fix_reduce", "fix_reload", "fix_sorted")


@cache
def _refactoring_tool() -> Any:
    fixers = refactor.get_fixers_from_package("fissix.fixes")
    return refactor.RefactoringTool([each for each in fixers if not each.endswith(_GUESSING)])


def parse(source: str, filename: str, futures: set[str]) -> ast.Module:
    """Parse as if `futures` were imported, and add to them those that the source imports."""
    header = "".join(f"from __future__ import {name}\n" for name in futures)

    def syntax_error(message: str, line: int) -> SyntaxError:
        lines = source.split("\n")
        line = min(max(line - header.count("\n"), 1), len(lines))
        return SyntaxError(f"{message} (read as Python 2)", (filename, line, None, lines[line - 1]))

    try:
        fixed = _refactoring_tool().refactor_string(f"{header}{source}\n", filename)
    except ParseError as error:
        raise syntax_error("invalid syntax", error.context[1][0]) from None
    except TokenError as error:
        raise syntax_error(error.args[0], error.args[1][0]) from None
    except IndentationError as error:
        raise syntax_error(error.msg, error.lineno or 1) from None
    _expand_tabs(fixed)
    origins = _original_lines(fixed)
    try:
        with warnings.catch_warnings(action="ignore"):  # "\d" was a fine string in Python 2
            # Not `filename`, whose lines an error would quote.
            tree = ast.parse(str(fixed))
    except SyntaxError as error:
        raise syntax_error(error.msg, origins[min(error.lineno or 1, len(origins) - 1)]) from None
    _relocate(tree, [max(line - header.count("\n"), 1) for line in origins])
    futures |= fixed.future_features
    return tree


def _expand_tabs(fixed: Any) -> None:
    """Python 2 let a block mix tabs and spaces."""
    for leaf in fixed.leaves():
        leaf.prefix = leaf.prefix.expandtabs()
        if leaf.type == token.INDENT:
            leaf.value = leaf.value.expandtabs()


def _original_lines(fixed: Any) -> list[int]:
    """For each line of the new text, the line that its first surviving token came from."""
    known: dict[int, int] = {}
    line = 1
    for leaf in fixed.leaves():
        line += leaf.prefix.count("\n")
        if leaf.lineno and leaf.value:
            for offset in range(leaf.value.rstrip("\n").count("\n") + 1):
                known.setdefault(line + offset, leaf.lineno + offset)
        line += leaf.value.count("\n")
    origins = [1]
    for number in range(1, line + 1):
        origins.append(known.get(number, origins[-1]))
    return origins


def _relocate(tree: ast.Module, origins: list[int]) -> None:
    node: Any
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            node.lineno = origins[node.lineno]
            node.end_lineno = max(origins[node.end_lineno], node.lineno)
            # Columns have moved, so a traceback underlines nothing.
            node.col_offset = node.end_col_offset = -1
