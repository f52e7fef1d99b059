"""What a check gives back."""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["name", "argument", "operator", "python2", "paddle2", "numpy", "unreadable"]


@dataclass(frozen=True, order=True)
class Finding:
    file: str
    # None in a saved model, and for a file that cannot be opened.
    line: int | None
    kind: Kind
    name: str
    message: str


@dataclass
class Report:
    sources: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
