"""The path of `name_scope`s that new operators are in."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from paddle._src.fluid.framework.mode import in_dygraph_mode

# Each open scope's path, and how often each prefix has been used directly inside it.
_open: list[tuple[str, Counter[str]]] = [("/", Counter())]


def current_name_scope() -> str:
    return _open[-1][0]


@contextmanager
def inside_name_scope(prefix: str | None) -> Iterator[None]:
    path, uses = _open[-1]
    if prefix and not in_dygraph_mode():
        path += f"{prefix}_{uses[prefix]}/" if uses[prefix] else f"{prefix}/"
        uses[prefix] += 1
        uses = Counter()
    _open.append((path, uses))
    try:
        yield
    finally:
        _open.pop()
