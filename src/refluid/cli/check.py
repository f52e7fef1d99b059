"""Say whether a script, a notebook, a project folder or a saved model will run.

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
    parser.add_argument("path", type=Path, help="a script, a notebook, a folder or a saved model")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def main(options: argparse.Namespace) -> int:
    activate()
    from refluid.checking import check_path
    from refluid.checking.text import report_lines

    report = check_path(options.path)
    if options.json:
        summary = {"ok": not report.findings, "verdict": report.verdict}
        print(json.dumps(summary | asdict(report), indent=2))
    else:
        print(*map(printable, report_lines(report)), sep="\n")
    return int(bool(report.findings))
