"""What applies to every plan of the process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from refluid.compiler import Options

_disabled = os.environ.get("REFLUID_DISABLE_PASSES", "").replace(",", " ").split()
# Replaced, never changed, so that a cached plan can tell whether it is still current.
options = Options(disabled_passes=frozenset(_disabled))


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
