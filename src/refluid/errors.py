"""The exceptions that refluid raises, and the wording that they share."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


class EnforceNotMet(Exception):
    """A program, or a value given to it, breaks a rule. Fluid code knows it from `core`."""


class FeedError(EnforceNotMet, ValueError):
    """A feed or a fetch does not fit the program."""


class FormatError(EnforceNotMet, ValueError):
    """A file is damaged, past a limit, or not of the expected kind."""


class Unsupported(EnforceNotMet, NotImplementedError):
    """Fluid had this feature and refluid does not."""


class ClusterError(EnforceNotMet):
    """The processes of a job cannot go on together."""


class PartFailed(EnforceNotMet):
    """A part of a fused operator fails: the operator that it was, and its place in each slot."""

    def __init__(self, message: str, source: Any, positions: Mapping[str, int]) -> None:
        super().__init__(message)
        self.source, self.positions = source, positions


class EOFException(Exception):
    """A started reader has no more batches."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise EnforceNotMet(message)


def near_match(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence to append to an error about a misspelt name, or nothing."""
    matches = difflib.get_close_matches(name, list(known), n=1, cutoff=likeness)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def manual_page(name: str) -> Path:
    """Where a page of the manual is: inside the package in a wheel, at the top of a checkout."""
    package = Path(__file__).parent
    home = package if (package / "docs").is_dir() else package.parents[1]
    return home / "docs" / f"{name}.md"
