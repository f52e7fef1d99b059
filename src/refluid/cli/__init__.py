"""The `refluid` command. Each module here is one subcommand."""

import argparse
import sys
from collections.abc import Sequence

from refluid import __version__
from refluid.cli import check, export, inspect, run
from refluid.errors import EnforceNotMet

# Each has `add_arguments` and `main`. Its docstring is its help, and ends with an example.
COMMANDS = {"run": run, "check": check, "inspect": inspect, "export": export}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="refluid", description="Run and inspect Fluid programs and their saved models."
    )
    parser.add_argument("--version", action="version", version=f"refluid {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        text = module.__doc__ or ""
        module.add_arguments(
            commands.add_parser(
                name,
                help=text.partition("\n")[0],
                description=text,
                formatter_class=argparse.RawDescriptionHelpFormatter,
            )
        )
    options = parser.parse_args(arguments)
    try:
        return COMMANDS[options.command].main(options)
    except (EnforceNotMet, OSError) as error:
        print(f"refluid {options.command}: {error}", file=sys.stderr)
        return 2
