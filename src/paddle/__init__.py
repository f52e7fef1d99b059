"""The `paddle` package of Fluid 1.8.5, as refluid provides it."""

import os

from paddle import _missing

# The function takes the place of the module of the same name, as it did in 1.8.5.
from paddle.batch import batch
from paddle.version import commit as __git_commit__
from paddle.version import full_version as __version__

# This also imports `paddle.fluid`, `paddle.dataset` and the others when they are first used.
_missing.install()

# Only on request, because this changes other libraries. `refluid run` asks for it.
if os.environ.get("REFLUID_REMOVED_NAMES") == "1":
    from paddle._removed_names import restore

    restore()
