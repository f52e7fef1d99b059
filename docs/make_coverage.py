"""Writes coverage.md from the modules and the operator registry. Run it with `make docs`."""

import importlib
import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

import paddle.fluid
from paddle._src.refusals import is_unsupported
from refluid.core.attributes import NEUTRAL_VALUES
from refluid.core.primitive import REGISTRY
from refluid.export.onnx.converters import CONVERTERS
from refluid.export.onnx.translation import BUILT_IN

PAGE = Path(__file__).with_name("coverage.md")
MODULES = """
    fluid fluid.layers fluid.dygraph fluid.nets fluid.optimizer fluid.initializer fluid.regularizer
    fluid.clip fluid.io fluid.backward fluid.metrics fluid.evaluator fluid.profiler
    fluid.contrib.layers fluid.transpiler reader v2.layer v2.networks v2.activation v2.pooling
    v2.data_type v2.optimizer v2.evaluator
"""
# Operators that only refluid's own layers and loaders write. No script names them.
OWN_OPERATORS = re.compile(
    r"backward|compressed_momentum|grid_sample|resample|to_scalar|v2_.*|.*_2018"
)
INTRODUCTION = """\
# Coverage

`make docs` generates this page from the code. `refluid check PATH` says what one project lacks.

These parts of Fluid 1.8.5 are not offered. Using one raises an error that names it.

- The Pipeline optimizer, and sharded tables.
- Of `fluid.contrib.slim`, the oneDNN passes and `Compressor` with its strategies.
- Operators compiled from C++ (`load_op_library`).
- Any layer or operator that is not listed below.
"""


def names_section(path):
    module = importlib.import_module(f"paddle.{path}")
    members = {name: getattr(module, name) for name in vars(module) if not name.startswith("_")}
    names = [
        f"`{name}`"
        for name in sorted(getattr(module, "__all__", members), key=str.casefold)
        if is_offered(members.get(name))
    ]
    return f"\n## `paddle.{path}`\n\n{textwrap.fill(', '.join(names), 100)}\n"


def is_offered(value):
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return False
    home = value.__module__
    is_api = home.startswith(("paddle", "refluid")) and not home.endswith((".emit", ".refusals"))
    return is_api and not is_unsupported(value)


def refused_names():
    """Each function, class and method that only raises, under the shortest of its paths."""
    found = pkgutil.walk_packages(paddle.fluid.__path__, "paddle.fluid.")
    paths = sorted(
        ["paddle.fluid", *(each.name for each in found)], key=lambda p: (p.count("."), p)
    )
    names = {}
    for path in paths:
        for name, value in list(vars(importlib.import_module(path)).items()):
            is_class = inspect.isclass(value) and not is_unsupported(value)
            methods = inspect.getmembers(value, inspect.isfunction) if is_class else []
            for label, each in [(name, value), *((f"{name}.{key}", m) for key, m in methods)]:
                if is_unsupported(each) and "._" not in f".{label}":
                    names.setdefault(each, f"`{path.removeprefix('paddle.')}.{label}`")
    text = textwrap.fill(", ".join(sorted(names.values(), key=str.casefold)), 100)
    return f"\n## Missing, though they import\n\nThese raise an error when called.\n\n{text}\n"


def operator_row(name, definition):
    slots = " → ".join(
        ", ".join(slot.name for slot in side) for side in (definition.inputs, definition.outputs)
    )
    fixed = definition.refuses.items()
    limits = ", ".join(f"`{key}={value!r}`" for key, value in fixed if key not in NEUTRAL_VALUES)
    exported = "yes" if name in CONVERTERS or name in BUILT_IN else ""
    return f"| `{name}` | {slots.strip()} | {limits} | {exported} |\n"


def page():
    rows = [
        operator_row(name, each)
        for name, each in sorted(REGISTRY.items())
        if not (each.internal or OWN_OPERATORS.fullmatch(name))
    ]
    sections = map(names_section, MODULES.split())
    heading = "\n## Operators\n\n| Type | Slots | Only with | ONNX |\n| --- | --- | --- | --- |\n"
    return "".join([INTRODUCTION, refused_names(), *sections, heading, *rows])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
