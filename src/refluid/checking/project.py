"""Finds the Python files and the saved models at a path, and checks each."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from refluid.checking.findings import Finding, Report
from refluid.checking.resolver import Resolver
from refluid.checking.saved import check_program
from refluid.checking.scripts import check_script, imported_files
from refluid.errors import FormatError
from refluid.runtime.checkpoint.model_files import find_program, programs_in, read_program
from refluid.runtime.inference_model import MODEL_FILE

_FOREIGN_FOLDERS = ("__pycache__", "node_modules", "site-packages")


def check_path(path: Path) -> Report:
    """Check a folder, a saved program, or a script with the project's files that it imports."""
    report = Report()
    # NumPy warns when it is asked for some of its old names.
    with warnings.catch_warnings(action="ignore"):
        if path.is_dir():
            _check_folder(path, report)
        elif _is_script(find_program(path)):
            _check_scripts([path], path.parent, report)
        else:
            _check_model(path, report)
    if not (report.sources or report.models):
        raise FormatError(f"{path} holds no Python file and no saved model")
    return report


def _is_script(path: Path) -> bool:
    if not path.is_file() or path.suffix == ".ipynb":
        raise FormatError(f"{path} is not a Python script, a folder or a saved model")
    with path.open("rb") as file:
        return path.suffix in (".py", ".pyw") or file.read(2) == b"#!"


def _check_folder(root: Path, report: Report) -> None:
    folders = list(_project_folders(root))
    scripts = [path for folder in folders for path in sorted(folder.glob("*.py")) if path.is_file()]
    _check_scripts(scripts, root, report)
    for program in (path for folder in folders for path in programs_in(folder)):
        try:
            _check_model(program, report)
        except FormatError as error:
            if not scripts and program.parent == root:
                raise
            # Other libraries also call their files `model` and `*.model`.
            if program.name == MODEL_FILE or program.suffix in (".pdmodel", ".json"):
                shown = str(program)
                report.models.append(shown)
                report.findings.append(Finding(shown, None, "unreadable", shown, str(error)))


def _project_folders(root: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for folder, inner, _ in os.walk(root, onerror=fail):
        inner[:] = sorted(name for name in inner if not _is_foreign(Path(folder, name)))
        yield Path(folder)


def _is_foreign(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return is_environment or folder.name.startswith(".") or folder.name in _FOREIGN_FOLDERS


def _check_scripts(scripts: list[Path], root: Path, report: Report) -> None:
    full_root = root.resolve()
    resolver = Resolver(full_root)
    pending = [full_root / path.relative_to(root) for path in scripts]
    seen = set(pending)
    for path in pending:
        shown = str(root / os.path.relpath(path, full_root))
        report.sources.append(shown)
        report.findings += check_script(path, shown, resolver)
        new = sorted(set(imported_files(path, resolver)) - seen)
        seen.update(new)
        pending += new


def _check_model(path: Path, report: Report) -> None:
    report.findings += check_program(read_program(path, checked=False).program, str(path))
    report.models.append(str(path))
