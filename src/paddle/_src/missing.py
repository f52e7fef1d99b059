"""What happens when a script asks a public module for a name that it does not hold.

A name that it passes on is looked up, and a submodule is imported. Anything else fails with a
message that says where to look, as the AttributeError or ImportError that Python would have raised.
"""

import importlib
import importlib.util
import opcode
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from paddle._src.later_names import is_later_name
from paddle._src.passed_on import passed_on_by, resolve
from refluid.errors import manual_page, near_match


def module_getattr(
    module_name: str,
    computed: Mapping[str, Callable[[], Any]] | None = None,
    starred: Sequence[str] = (),
) -> Callable[[str], Any]:
    """A public module's `__getattr__`. The `computed` names are evaluated at each use.

    The `starred` names are slow to import, so they wait for a use or for `import *`.
    """
    module = sys.modules[module_name]
    passed_on = passed_on_by(module_name)

    def attribute(name: str) -> Any:
        if computed and name in computed:
            return computed[name]()
        if name == "__all__":
            return sorted({*starred, *(k for k, v in vars(module).items() if _is_public(k, v))})
        if name in passed_on:
            return resolve(name)
        caller = sys._getframe(1)
        # Python's import system goes on to look for a submodule by itself.
        importing = caller.f_code.co_name == "_handle_fromlist"
        if importing or name.startswith("__") or not name.isidentifier():
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        full_name = f"{module_name}.{name}"
        if "__path__" in vars(module) and importlib.util.find_spec(full_name):
            return importlib.import_module(full_name)
        # `from module import name` would replace an AttributeError's message with its own.
        if caller.f_code.co_code[caller.f_lasti] == opcode.opmap["IMPORT_FROM"]:
            raise ImportError(_message(module, name), name=module_name)
        raise AttributeError(_message(module, name))

    return attribute


def _is_public(name: str, value: Any) -> bool:
    """Whether `import *` brings it. Helpers that our code imports would hide a script's names."""
    if name.startswith("_") or type(value).__module__ in ("typing", "types", "__future__"):
        return False
    if isinstance(value, ModuleType):
        home = value.__name__
        return name == "unique_name" or (home.startswith("paddle") and "._src" not in home)
    if isinstance(value, FunctionType | BuiltinFunctionType):
        return str(value.__module__).startswith(("paddle", "refluid.runtime.places"))
    return not isinstance(value, type) or value.__module__.startswith(("paddle", "refluid"))


def _message(module: ModuleType, name: str) -> str:
    if is_later_name(dotted := f"{module.__name__}.{name}"):
        return (
            f"refluid does not offer {dotted}, which belongs to the API of PaddlePaddle 2. "
            f"PaddlePaddle 3 still runs that: see {manual_page('paddle2')}."
        )
    submodules = (each.name for each in pkgutil.iter_modules(vars(module).get("__path__", [])))
    public = [each for each in (*vars(module), *submodules) if not each.startswith("_")]
    return (
        f"refluid does not offer {module.__name__}.{name}.{near_match(name, public)} "
        f"The coverage table is {manual_page('coverage')}."
    )


class MissingModuleFinder:
    """The last finder on `sys.meta_path`, so it is asked only for what no other has found."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        # An import fails here. A question, through `importlib.util.find_spec`, is answered None.
        if (
            name.startswith("paddle.")
            and sys._getframe(2).f_code.co_name == "_find_and_load_unlocked"
        ):
            parent, _, leaf = name.rpartition(".")
            raise ModuleNotFoundError(_message(sys.modules[parent], leaf), name=name)
