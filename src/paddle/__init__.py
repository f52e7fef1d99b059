"""The `paddle` package of Fluid 1.8.5, as refluid provides it."""

import os
import sys

from paddle._src import missing as _missing
from paddle._src.version import commit as __git_commit__
from paddle._src.version import full_version as __version__

# The function takes the place of the module of the same name, as it did in 1.8.5.
from paddle.batch import batch


def enable_static() -> None:
    """Have layers build programs, as they do at the start. Later releases needed this call."""
    from paddle._src.fluid.dygraph.base import disable_dygraph

    disable_dygraph()


# This also imports `paddle.fluid`, `paddle.dataset` and the others when they are first used.
__getattr__ = _missing.module_getattr(__name__)
sys.meta_path.append(_missing.MissingModuleFinder)

# Only on request, because this changes other libraries. `refluid run` asks for it.
if os.environ.get("REFLUID_REMOVED_NAMES") == "1":
    from paddle._src.removed_names import restore

    restore()
