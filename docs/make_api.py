"""Writes the API reference to build/api, from the docstrings. Run it with `make docs`."""

import importlib
from pathlib import Path

import pdoc

FLUID = "backward clip dygraph initializer io layers metrics nets optimizer regularizer"
V2 = (
    "activation attr data_type evaluator event inference layer networks optimizer parameters "
    "pooling trainer"
)
MODULES = [
    "paddle.fluid",
    *(f"paddle.fluid.{name}" for name in FLUID.split()),
    "paddle.reader",
    "paddle.v2",
    *(f"paddle.v2.{name}" for name in V2.split()),
]


def main() -> None:
    # The public modules only re-export, and pdoc shows an imported name only if `__all__` has it.
    for module in [importlib.import_module(name) for name in MODULES]:
        module.__all__ = [
            name
            for name, value in sorted(vars(module).items())
            if not name.startswith("_")
            and callable(value)
            and getattr(value, "__module__", "").startswith(("paddle.", "refluid."))
        ]
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc(*MODULES, output_directory=Path(__file__).parent.parent / "build" / "api")


if __name__ == "__main__":
    main()
