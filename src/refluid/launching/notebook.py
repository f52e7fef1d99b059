"""Runs the code cells of a Jupyter notebook in order, without a kernel."""

import ast
import json
import linecache
import os
import re
import shlex
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from refluid.errors import FormatError, Unsupported

Parser = Callable[[str, str], ast.Module]
Namespace = dict[str, Any]

_ESCAPE = re.compile(r"(\s*)(!|%%?\w+) *(.*)")
# These time a cell, or set up an interactive session. No result depends on them.
_SKIPPED = re.compile(r"%%time$|%autoreload|%(re)?load_ext autoreload|%config InlineBackend")


def run(path: Path, namespace: Namespace, parse: Parser) -> None:
    """Run in the notebook's folder, as Jupyter does. No cell runs unless all of them parse."""
    cells = {f"{path}, cell {number}": text for number, text in enumerate(read_cells(path), 1)}
    trees = {}
    for name, text in cells.items():
        linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
        trees[name] = parse_cell(text, name, parse)
    sys.excepthook = traceback.print_exception  # The built-in one does not read `linecache`.
    os.chdir(path.parent)
    namespace["display"] = print
    namespace["__magic__"] = lambda name, text: _MAGICS[name](_expand(text, namespace))
    for name, tree in trees.items():
        ends_in_value = tree.body and isinstance(tree.body[-1], ast.Expr)
        shown = [tree.body.pop()] if ends_in_value and cells[name].rstrip()[-1] != ";" else []
        exec(compile(tree, name, "exec"), namespace)
        exec(compile(ast.Interactive(shown), name, "single"), namespace)


def read_cells(path: Path) -> list[str]:
    try:
        cells = json.loads(path.read_bytes())["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, LookupError, TypeError):
        raise FormatError(f"{path} is not a Jupyter notebook of format 4") from None


def parse_cell(text: str, name: str, parse: Parser) -> ast.Module:
    """Only a line that Python rejects is IPython's: `%` may also continue an expression."""
    lines = text.split("\n")
    while True:
        try:
            return parse("\n".join(lines), name)
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            if not (match := _ESCAPE.match(lines[index])):
                raise
        indent, magic, rest = match.groups()
        if magic == "%time":
            lines[index] = indent + (rest or "pass")
        elif _SKIPPED.match(lines[index].strip()):
            lines[index] = indent + "pass"
        elif magic in _MAGICS:
            lines[index] = f"{indent}__magic__({magic!r}, {rest.strip()!r})"
        else:
            raise Unsupported(
                f"{name}: {magic} needs IPython. Open the notebook in Jupyter, and call "
                "refluid.activate() in its first cell."
            )


def _expand(text: str, namespace: Namespace) -> str:
    """Fill in `{expression}` and `$name`. What Python cannot evaluate is the shell's."""

    def evaluate(match: re.Match[str]) -> str:
        try:
            return str(eval(match[1] or match[2], namespace))
        except (NameError, SyntaxError):
            return match[0]

    return re.sub(r"(?<!\$)\{([^{}]+)\}|\$([A-Za-z_]\w*)", evaluate, text)


def _shell(command: str) -> None:
    sys.stdout.flush()
    subprocess.run(command, shell=True, check=False)


def _set_variable(assignment: str) -> None:
    name, *value = re.split(r"\s*[= ]\s*", assignment, maxsplit=1)
    if value:
        os.environ[name] = value[0]
    else:
        print(os.environ[name] if name else dict(os.environ))


def _draw_off_screen(_backend: str) -> None:
    """A window would block at each `show`."""
    import matplotlib

    matplotlib.use("agg")


_MAGICS: dict[str, Callable[[str], None]] = {
    "!": _shell,
    "%cd": lambda folder: os.chdir(os.path.expanduser(folder.strip("'\"") or "~")),
    "%env": _set_variable,
    "%matplotlib": _draw_off_screen,
    "%pip": lambda arguments: _shell(f"{shlex.quote(sys.executable)} -m pip {arguments}"),
}
