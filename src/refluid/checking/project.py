"""Finds the Python files and the saved models at a path, and checks each."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from refluid.checking import python2
from refluid.checking.findings import Finding, Report, When
from refluid.checking.installed import is_installed
from refluid.checking.resolver import Resolver
from refluid.checking.saved import check_program
from refluid.checking.scripts import Script, check_script
from refluid.checking.source import Body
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
    if not path.is_file():
        raise FormatError(f"{path} is not a Python script, a notebook, a folder or a saved model")
    with path.open("rb") as file:
        return path.suffix in (".py", ".pyw", ".ipynb") or file.read(2) == b"#!"


def _check_folder(root: Path, report: Report) -> None:
    folders = list(_project_folders(root))
    files = (path for folder in folders for path in sorted(folder.iterdir()))
    scripts = [path for path in files if path.suffix in (".py", ".ipynb") and path.is_file()]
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
                _add_model(shown, [Finding(shown, None, "unreadable", shown, str(error))], report)


def _project_folders(root: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for folder, inner, _ in os.walk(root, onerror=fail):
        inner[:] = sorted(name for name in inner if not _is_foreign(Path(folder, name)))
        yield Path(folder)


def _is_foreign(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return is_environment or folder.name.startswith(".") or folder.name in _FOREIGN_FOLDERS


def _check_scripts(paths: list[Path], root: Path, report: Report) -> None:
    full_root = root.resolve()
    resolver = Resolver(full_root)
    given = [full_root / path.relative_to(root) for path in paths]
    scripts: dict[Path, Script] = {}
    shown: dict[Path, str] = {}
    pending = list(given)
    for path in pending:
        if path not in scripts:
            is_inside = path.is_relative_to(full_root)
            shown[path] = str(root / path.relative_to(full_root) if is_inside else path)
            scripts[path] = check_script(path, shown[path], resolver)
            pending += sorted(scripts[path].imported_files)
    imported = {each for path in scripts for each in scripts[path].imported_files - {path}}
    entries = [path for path in given if scripts[path].has_main or path not in imported] or given
    reached = {entry: _reached_from(entry, scripts) for entry in entries}
    ever_reached = set().union(*reached.values())
    own_files = set(given)
    failing = set()
    for path, script in scripts.items():
        is_own = path in own_files or (
            path.is_relative_to(full_root) and "site-packages" not in path.parts
        )
        findings: dict[tuple, Finding] = {}
        for finding, body in script.findings:
            when: When = "branch"
            if body and finding.when != "branch" and (body in ever_reached or body[1] == "import"):
                when = "import" if body[1] == "import" else "run"
                failing.add(body)
            key = finding.line, finding.name
            # A library has much that this project never calls.
            is_relevant = is_own or (when != "branch" and body in ever_reached)
            if is_relevant and (key not in findings or when != "branch"):
                findings[key] = replace(finding, when=when)
        report.findings += sorted(findings.values())
        report.sources.append(shown[path])
        if is_own:
            report.cuda_places += [f"{shown[path]}:{line}" for line in sorted(script.cuda_lines)]
    report.entry_points += [shown[entry] for entry in entries]
    report.stopped += [shown[entry] for entry in entries if reached[entry] & failing]
    # A script may put any folder of the project on `sys.path`.
    own_names = {part.removesuffix(".py") for path in scripts for part in path.parts}
    needed = {
        name
        for path in {path for path, _ in ever_reached}
        for name in scripts[path].unread_packages
    }
    unknown = needed - own_names - set(python2.MODULES)
    report.not_installed = sorted(name for name in unknown if not is_installed(name))


def _reached_from(entry: Path, scripts: dict[Path, Script]) -> set[Body]:
    """The code that runs whenever a script does."""
    pending: list[Body] = [(entry, "import"), (entry, "main")]
    reached = set()
    while pending:
        body = pending.pop()
        if body not in reached and body[0] in scripts:
            reached.add(body)
            pending += scripts[body[0]].leads_to.get(body, ())
    return reached


def _check_model(path: Path, report: Report) -> None:
    _add_model(
        str(path), check_program(read_program(path, checked=False).program, str(path)), report
    )


def _add_model(shown: str, findings: list[Finding], report: Report) -> None:
    report.models.append(shown)
    report.entry_points.append(shown)
    report.findings += findings
    if findings:
        report.stopped.append(shown)
