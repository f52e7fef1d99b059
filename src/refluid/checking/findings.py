"""What a check gives back."""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["name", "argument", "operator", "python2", "paddle2", "numpy", "scipy", "unreadable"]
# A line runs whenever its file is imported, or whenever some script is run, or only on a branch.
When = Literal["import", "run", "branch"]
Verdict = Literal["runs", "starts", "partly", "stops", "python2", "paddle2"]


@dataclass(frozen=True, order=True)
class Finding:
    file: str
    # None in a saved model, and for a file that cannot be opened.
    line: int | None
    kind: Kind
    name: str
    message: str
    when: When = "run"
    # Whether it is known that Fluid 1.8.5 did not have this name either.
    original_lacks: bool = False


@dataclass
class Report:
    sources: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    # The scripts and models that a user starts from, and those of them that a finding stops.
    entry_points: list[str] = field(default_factory=list)
    stopped: list[str] = field(default_factory=list)
    # Packages that the scripts import, which could not be read because they are not installed.
    not_installed: list[str] = field(default_factory=list)
    # Each `file:line` that makes a CUDAPlace with no condition.
    cuda_places: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        certain = {each.kind for each in self.findings if each.when != "branch"}
        # A project may have a few files for another release, of Paddle or of Python.
        mostly_stops = 2 * len(self.stopped) >= len(self.entry_points)
        if mostly_stops and "paddle2" in certain:
            return "paddle2"
        if mostly_stops and certain == {"python2"}:
            return "python2"
        if not self.stopped:
            return "starts" if self.findings else "runs"
        return "partly" if len(self.stopped) < len(self.entry_points) else "stops"
