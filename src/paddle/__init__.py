"""The `paddle` package of Fluid 1.8.5, as refluid provides it."""

import importlib
import importlib.util
from types import ModuleType

# The function takes the place of the module of the same name, as it did in 1.8.5.
from paddle.batch import batch
from paddle.version import commit as __git_commit__
from paddle.version import full_version as __version__


def __getattr__(name: str) -> ModuleType:
    """Import `paddle.fluid`, `paddle.dataset` and the others when they are first used."""
    if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"refluid does not offer paddle.{name}")
