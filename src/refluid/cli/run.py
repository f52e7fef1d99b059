"""Run a script with refluid's `paddle`, even where PaddlePaddle is installed too.

From its `import paddle` on, the script also has names that other libraries have removed, such as
`np.float` and `Image.ANTIALIAS`. Ragged lists in `np.array`, and old `_pb2.py` files, work again
too. Set REFLUID_REMOVED_NAMES=0 to do without all this.

example:
  refluid run train.py --epochs 3
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from refluid.activation import activate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", type=Path, help="the Python file to run")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own arguments")


def main(options: argparse.Namespace) -> int:
    if not options.script.exists():
        raise FileNotFoundError(f"there is no file {options.script}")
    activate()
    os.environ.setdefault("REFLUID_REMOVED_NAMES", "1")
    command = [sys.executable, "--", str(options.script), *options.arguments]
    if os.name == "posix":
        # The script takes this process's place, so signals and its exit status need no relay.
        os.execv(sys.executable, command)
    return subprocess.call(command)
