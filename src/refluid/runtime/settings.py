"""What applies to every plan of the process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from refluid.compiler import Options

_disabled = os.environ.get("REFLUID_DISABLE_PASSES", "").replace(",", " ").split()
if (_cuda_graphs := os.environ.get("REFLUID_CUDA_GRAPHS", "")) not in ("", "0", "1"):
    raise ValueError(f"REFLUID_CUDA_GRAPHS must be 0 or 1, not {_cuda_graphs!r}")
# Replaced, never changed, so that a cached plan can tell whether it is still current.
options = Options(disabled_passes=frozenset(_disabled), cuda_graphs=_cuda_graphs != "0")


def change(**changes: Any) -> None:
    """Compile with other `Options` from now on."""
    global options
    options = replace(options, **changes)


@contextmanager
def changed(**changes: Any) -> Iterator[None]:
    """Compile with other `Options` for a while."""
    global options
    before = options
    change(**changes)
    try:
        yield
    finally:
        options = before
