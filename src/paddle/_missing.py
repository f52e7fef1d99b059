"""What happens when a script asks any `paddle` module for a name that it does not hold.

A submodule of that name is imported. Anything else fails with a message that says where to look,
as the AttributeError or ImportError that Python would have raised.
"""

import importlib
import importlib.util
import opcode
import pkgutil
import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

from refluid.errors import near_match


def install() -> None:
    """Cover the `paddle` modules that are loaded, and those that load later."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "paddle":
            _cover(module)
    # A finder left by an earlier import of `paddle` would ask this one, and be asked back.
    others = [finder for finder in sys.meta_path if type(finder).__module__ != __name__]
    sys.meta_path[:] = [_Finder(), *others]


def _cover(module: ModuleType) -> ModuleType:
    vars(module).setdefault("__getattr__", partial(_attribute, module))
    return module


def _attribute(module: ModuleType, name: str) -> ModuleType:
    caller = sys._getframe(1)
    # Python's import system goes on to look for a submodule by itself.
    importing = caller.f_code.co_name == "_handle_fromlist"
    if importing or name.startswith("__") or not name.isidentifier():
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    full_name = f"{module.__name__}.{name}"
    if "__path__" in vars(module) and importlib.util.find_spec(full_name):
        return importlib.import_module(full_name)
    # `from module import name` would replace an AttributeError's message with its own.
    if caller.f_code.co_code[caller.f_lasti] == opcode.opmap["IMPORT_FROM"]:
        raise ImportError(_message(module, name), name=module.__name__)
    raise AttributeError(_message(module, name))


def _message(module: ModuleType, name: str) -> str:
    submodules = (each.name for each in pkgutil.iter_modules(vars(module).get("__path__", [])))
    public = [each for each in (*vars(module), *submodules) if not each.startswith("_")]
    return (
        f"refluid does not offer {module.__name__}.{name}.{near_match(name, public)} "
        "The coverage table is docs/coverage.md."
    )


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _cover(ModuleType(spec.name))


class _Finder:
    """Leaves the search to the other finders, and adds to what they find."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("paddle."):
            return None
        for finder in sys.meta_path:
            if not isinstance(finder, _Finder) and (spec := finder.find_spec(name, path, target)):
                if type(spec.loader) is SourceFileLoader:
                    spec.loader = _Loader(spec.loader.name, spec.loader.path)
                return spec
        # An import fails here. A question, through `importlib.util.find_spec`, is answered None.
        if sys._getframe(2).f_code.co_name != "_find_and_load_unlocked":
            return None
        parent, _, leaf = name.rpartition(".")
        raise ModuleNotFoundError(_message(sys.modules[parent], leaf), name=name)
