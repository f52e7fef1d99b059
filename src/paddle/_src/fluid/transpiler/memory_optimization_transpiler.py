"""Two calls that older scripts make to save memory. As in 1.8.5, they change nothing."""

import warnings
from typing import Any

from paddle._src.fluid.framework import Program


def memory_optimize(
    input_program: Program,
    skip_opt_set: Any = None,
    print_log: bool = False,
    level: int = 0,
    skip_grads: bool = True,
) -> None:
    """Warn that the call has no effect."""
    warnings.warn("fluid.memory_optimize has no effect, and can be removed", stacklevel=2)


def release_memory(input_program: Program, skip_opt_set: Any = None) -> None:
    """Warn that the call has no effect."""
    warnings.warn("fluid.release_memory has no effect, and can be removed", stacklevel=2)
