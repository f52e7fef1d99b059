"""Finds the installed packages that are built on Paddle, without importing them."""

import importlib.util
import re
import sys
from pathlib import Path

_IMPORTS_PADDLE = re.compile(rb"(?:import|from) paddle\b")
# Large, and known not to be built on Paddle.
_UNRELATED = {"matplotlib", "numba", "numpy", "paddle", "pandas", "refluid", "scipy", "torch"}


def is_installed(package: str) -> bool:
    is_known = package in sys.stdlib_module_names or package in sys.modules
    return is_known or importlib.util.find_spec(package) is not None


def folder_holding(package: str) -> Path | None:
    """The folder that a package is installed in, if any of its files imports `paddle`."""
    if package in _UNRELATED or package in sys.stdlib_module_names or package in sys.modules:
        return None
    if not (spec := importlib.util.find_spec(package)):
        return None
    for location in map(Path, spec.submodule_search_locations or [spec.origin or ""]):
        files = [location] if location.suffix == ".py" else location.rglob("*.py")
        if any(file.is_file() and _IMPORTS_PADDLE.search(file.read_bytes()) for file in files):
            return location.parent.resolve()
    return None
