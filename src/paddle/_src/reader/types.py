"""What a reader is."""

from collections.abc import Callable, Iterable
from typing import Any

Reader = Callable[[], Iterable[Any]]
