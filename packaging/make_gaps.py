"""Writes refluid/checking/gaps.txt: the names that Fluid 1.8.5 has and refluid has not.

    python packaging/make_gaps.py ORIGINAL_PYTHON

It starts itself in that Python, which is 3.7, to list the original's names.
"""

import ast
import importlib
import inspect
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path

import paddle.fluid

SCRIPT = Path(__file__).resolve()
GAPS = SCRIPT.parents[1] / "src/refluid/checking/gaps.txt"
# An object that scripts use as a module.
OPS = "paddle.fluid.core.ops"


def load(module):
    return paddle.fluid.core.ops if module == OPS else importlib.import_module(module)


def members(cls):
    """The class's attributes, and those that its methods give an instance."""
    names = set(dir(cls))
    for base in cls.__mro__:
        names.update(vars(base).get("__annotations__", ()))
        for method in filter(inspect.isfunction, vars(base).values()):
            with suppress(OSError, SyntaxError):  # a generated method has no source
                nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method))))
                names.update(node.attr for node in nodes if sets_field(node))
    return {name for name in names if not name.startswith("__")}


def sets_field(node):
    is_stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    return is_stored and getattr(node.value, "id", "") == "self"


def is_paddles(value):
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return str(home or "paddle").startswith("paddle")


def original_names():
    """For each module its names, and for each of those that is a class, its members."""
    root = Path(paddle.__file__).parent
    paths = (file.relative_to(root.parent).with_suffix("") for file in sorted(root.rglob("*.py")))
    names = [".".join(p.parts).replace(".__init__", "") for p in paths if "tests" not in p.parts]
    modules = dict.fromkeys([*names, OPS])
    for name in modules:
        # Some need packages that the original does not install.
        with suppress(Exception, SystemExit):
            modules[name] = load(name)
    return {
        name: {
            key: sorted(members(value)) if inspect.isclass(value) else []
            for key, value in (list(vars(module).items()) if module else ())
            if not key.startswith("__") and is_paddles(value)
        }
        for name, module in modules.items()
    }


def gaps(original):
    """A module or a module's member by its last name, and a class's member as `Class.member`."""
    found, absent, wanted = set(), (), {}
    for path, names in sorted(original.items()):
        if path.startswith(absent):
            continue
        try:
            module = load(path)
        except ImportError:
            found.add(path.rpartition(".")[2])
            absent += (f"{path}.",)
            continue
        found.update(name for name in names if not hasattr(module, name))
        for name, theirs in names.items():
            cls = getattr(module, name, None)
            if inspect.isclass(cls):
                wanted.setdefault(cls, set()).update(theirs)
    lacking = {cls: theirs - members(cls) for cls, theirs in wanted.items()}
    for cls, names in lacking.items():
        inherited = set().union(*(lacking.get(base, ()) for base in cls.__mro__[1:]))
        found.update(f"{cls.__name__}.{name}" for name in names - inherited)
    return sorted(found)


def main(python):
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "names.json")
        environment = dict(os.environ, PYTHONPATH="")
        subprocess.run([python, SCRIPT, "--list", listing], cwd=folder, env=environment, check=True)
        original = json.loads(listing.read_text())
    GAPS.write_text(textwrap.fill(" ".join(gaps(original)), 100, break_long_words=False) + "\n")


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] == "--list":
        Path(sys.argv[2]).write_text(json.dumps(original_names()))
    elif len(sys.argv) == 2:
        main(sys.argv[1])
    else:
        sys.exit(__doc__)
