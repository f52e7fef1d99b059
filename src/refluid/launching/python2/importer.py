"""Translates the project's own modules as they are imported, and leaves libraries alone."""

import ast
import os
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from refluid.activation import paddle_home


def parse(
    source: str, filename: str, package: str = "", futures: set[str] | None = None
) -> ast.Module:
    """Python 2 source as a Python 3 tree with the same line numbers.

    `futures` holds the `__future__` imports of earlier cells, and receives this source's.
    """
    # Loading the grammar takes time that a Python 3 program should not pay.
    from refluid.launching.python2 import semantics, syntax

    futures = set() if futures is None else futures
    tree = syntax.parse(source, filename, futures)
    return semantics.rewrite(tree, Path(filename).parent, package, futures)


class Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # `__pycache__` is Python 3's reading of the same file, so it is neither read nor written.
        return self.source_to_code(self.get_data(self.path), self.path)

    def source_to_code(self, data: Any, path: Any, *_: Any, **__: Any) -> CodeType:  # type: ignore[override]
        package = self.name if self.is_package(self.name) else self.name.rpartition(".")[0]
        return compile(parse(decode_source(data), path, package), path, "exec")


class _Finder:
    def __init__(self, libraries: list[Path]) -> None:
        self._libraries = libraries

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and isinstance(spec.loader, SourceFileLoader):
            file = _absolute(spec.loader.path)
            if not any(map(file.is_relative_to, self._libraries)):
                spec.loader = Loader(name, spec.loader.path)
        return spec


def _absolute(path: str | Path) -> Path:
    """Links are not followed, because an installer may link a library's files from elsewhere."""
    return Path(os.path.abspath(path))


def _library_folders(project: Path) -> list[Path]:
    """The standard library, refluid, and whatever pip installed, with `--target` or `-e` too."""
    given = {_absolute(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    ours = [Path(__file__).parents[2], paddle_home() / "paddle"]
    installed = [
        folder
        for folder in (_absolute(entry) for entry in sys.path)
        if any(folder.glob("*.dist-info"))
        or not (folder in given or project.is_relative_to(folder))
    ]
    return [_absolute(folder) for folder in (Path(sysconfig.get_path("stdlib")), *ours, *installed)]


def _set_default_encoding(name: str) -> None:
    if name.lower().replace("-", "").replace("_", "") != "utf8":
        raise ValueError(f"sys.setdefaultencoding({name!r}): only UTF-8 is supported")


def install(project: Path) -> None:
    """From now on, read every module outside the libraries as Python 2."""
    finder = _Finder(_library_folders(project))
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    vars(sys)["setdefaultencoding"] = _set_default_encoding
