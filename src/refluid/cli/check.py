"""List what a script, a project folder or a saved model needs and refluid lacks.

Nothing is run. The status is 0 if nothing is lacking, 1 if something is, and 2 if the path cannot
be checked.

example:
  refluid check my_project/
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from refluid.activation import activate
from refluid.formats.limits import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a Python file, a folder or a saved model")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def main(options: argparse.Namespace) -> int:
    activate()
    from refluid.checking import check_path

    report = check_path(options.path)
    if options.json:
        print(json.dumps({"ok": not report.findings, **asdict(report)}, indent=2))
        return int(bool(report.findings))
    for finding in report.findings:
        line = f":{finding.line}" if finding.line else ""
        print(printable(f"{finding.file}{line}: {finding.message}"))
    files = {"Python file": len(report.sources), "saved model": len(report.models)}
    checked = " and ".join(_pluralize(count, noun) for noun, count in files.items() if count)
    if report.findings:
        problems = _pluralize(len(report.findings), "problem")
        print(f"Checked {checked}: {problems}. The coverage table is docs/coverage.md.")
        if any(finding.kind == "paddle2" for finding in report.findings):
            print(
                "This project is written for PaddlePaddle 2, at least in part. Run it on "
                "PaddlePaddle 3, or on 2.5 if it also imports paddle.fluid. refluid serves the "
                "models that it saves as .pdmodel: see docs/paddle2.md."
            )
        return 1
    print(f"Checked {checked}: nothing is lacking.")
    return 0


def _pluralize(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
