"""Run a script, a module or a notebook with refluid's `paddle`, even beside PaddlePaddle.

From its `import paddle` on, the script also has names that other libraries have removed, such as
`np.float` and `Image.ANTIALIAS`. Ragged lists in `np.array`, and old `_pb2.py` files, work again
too. Set REFLUID_REMOVED_NAMES=0 to do without all this.

example:
  refluid run train.py --epochs 3
  refluid run --python2 --device cpu -m project.train
"""

import argparse
import os
import subprocess
import sys

from refluid.activation import activate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="the target is a module, as in python -m"
    )
    parser.add_argument(
        "--python2", action="store_true", help="read the project's own files as Python 2"
    )
    parser.add_argument(
        "--device", choices=["cpu"], help="run on the CPU whatever the program puts on a GPU"
    )
    parser.add_argument("target", help="a Python file, a notebook, or with -m a module's name")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the program's own arguments")


def main(options: argparse.Namespace) -> int:
    if not options.is_module and not os.path.exists(options.target):
        raise FileNotFoundError(f"there is no file {options.target}")
    activate()
    os.environ.setdefault("REFLUID_REMOVED_NAMES", "1")
    if options.device:
        os.environ["REFLUID_DEVICE"] = options.device
    how = "2" if options.python2 else "3", "module" if options.is_module else "path"
    # -P keeps the working directory off sys.path, where `python script.py` does not put it.
    launcher = sys.executable, "-P", "-m", "refluid.launching"
    command = [*launcher, *how, options.target, *options.arguments]
    if os.name == "posix":
        # The script takes this process's place, so signals and its exit status need no relay.
        os.execv(sys.executable, command)
    return subprocess.call(command)
