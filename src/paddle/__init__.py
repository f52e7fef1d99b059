"""The `paddle` package of Fluid 1.8.5, as refluid provides it."""

import os
import sys
from functools import partial as _partial
from importlib import import_module as _import_module

from paddle._src import missing as _missing
from paddle._src.version import commit as __git_commit__
from paddle._src.version import full_version as __version__

# The function takes the place of the module of the same name, as it did in 1.8.5.
from paddle.batch import batch


def enable_static() -> None:
    """Have layers build programs, as they do at the start. Later releases needed this call."""
    from paddle._src.fluid.dygraph.base import disable_dygraph

    disable_dygraph()


def disable_static(place: object = None) -> None:
    """Have layers run at once, as `fluid.enable_dygraph` does."""
    from paddle._src.fluid.dygraph.base import enable_dygraph

    enable_dygraph(place)


def in_dynamic_mode() -> bool:
    from paddle._src.fluid.framework.mode import in_dygraph_mode

    return in_dygraph_mode()


def _from_fluid(name: str) -> object:
    return getattr(_import_module("paddle.fluid"), name)


_CHANGEOVER = ("CPUPlace", "CUDAPlace", "CUDAPinnedPlace", "ParamAttr", "is_compiled_with_cuda")
_COMPUTED = {name: _partial(_from_fluid, name) for name in (*_CHANGEOVER, "get_flags", "set_flags")}

# This also imports `paddle.fluid`, `paddle.dataset` and the others when they are first used.
__getattr__ = _missing.module_getattr(__name__, _COMPUTED)
sys.meta_path.append(_missing.MissingModuleFinder)

# Only on request, because this changes other libraries. `refluid run` asks for it.
if os.environ.get("REFLUID_REMOVED_NAMES") == "1":
    from paddle._src.removed_names import restore

    restore()
