"""Parses a script or a notebook as `refluid run` would, with `--python2` if it needs that."""

import ast
import warnings
from importlib.util import decode_source
from pathlib import Path

from refluid.checking import python2
from refluid.errors import FormatError
from refluid.launching import notebook
from refluid.launching.python2 import importer

MAX_SOURCE_BYTES = 2**23


def parse_file(path: Path) -> tuple[ast.Module, int | None]:
    """The tree, and the first line that only Python 2 can read."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return _parse(path, ast.parse), None
        except SyntaxError as error:
            if not python2.explains(error):
                raise
            return _parse(path, importer.parse), error.lineno


def _parse(path: Path, parse: notebook.Parser) -> ast.Module:
    if path.suffix == ".ipynb":
        return _parse_notebook(path, parse)
    if path.stat().st_size > MAX_SOURCE_BYTES:
        raise FormatError(f"it is over the limit of {MAX_SOURCE_BYTES >> 20} MB for a source file")
    return parse(decode_source(path.read_bytes()), str(path))


def _parse_notebook(path: Path, parse: notebook.Parser) -> ast.Module:
    """Lines are counted through all the code cells."""
    body, lines = [], 0
    for number, cell in enumerate(notebook.read_cells(path), 1):
        body += notebook.parse_cell("\n" * lines + cell, f"{path}, cell {number}", parse).body
        lines += len(cell.splitlines())
    return ast.Module(body, [])
