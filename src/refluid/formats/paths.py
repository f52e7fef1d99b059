"""Where the file for a name goes. Names come from models, so they must stay in their folder."""

import os
from pathlib import Path

from refluid.errors import FormatError
from refluid.formats.limits import MAX_FOLDER_NESTING, quoted

StrPath = str | os.PathLike[str]

# The start of the names that a save in progress uses.
RESERVED_PREFIX = ".refluid-"


def path_inside(folder: StrPath, name: str) -> Path:
    """The file that `name` means in `folder`. A slash makes a subfolder."""
    path = Path(folder, name)
    problem = _name_problem(name)
    if not problem and path.parent != Path(folder):
        subfolder = Path(os.path.realpath(path.parent))
        if not subfolder.is_relative_to(os.path.realpath(folder)):
            problem = "a link takes it out of the folder"
    if problem:
        raise FormatError(f"{quoted(name)} cannot name a file in {folder}: {problem}")
    return path


def _name_problem(name: str) -> str:
    parts = name.split("/")
    if name.startswith("/") or ".." in parts:
        return "it leaves the folder"
    if "\\" in name or "\0" in name:
        return "it contains a backslash or a NUL"
    if parts[-1] in ("", "."):
        return "it names a folder"
    if len(parts) > MAX_FOLDER_NESTING + 1:
        return f"the limit is {MAX_FOLDER_NESTING} subfolders"
    if any(part.lower().startswith(RESERVED_PREFIX) for part in parts):
        return f"names that start with {RESERVED_PREFIX} are reserved"
    return ""
