"""An immutable list in which changing an item costs the logarithm of the length."""

from collections.abc import Iterator, Sequence
from typing import Any

_BITS = 5
_WIDTH = 1 << _BITS
_EMPTY = (None,) * _WIDTH


class PersistentVector:
    """A tree of tuples with the items at its leaves. Places that were never set hold None."""

    __slots__ = ("_length", "_root", "_shift")

    def __init__(self, items: Sequence[Any] = ()) -> None:
        self._length, self._shift, level = len(items), 0, tuple(items)
        while len(level) > _WIDTH:
            level = tuple(_padded(level[at : at + _WIDTH]) for at in range(0, len(level), _WIDTH))
            self._shift += _BITS
        self._root = _padded(level)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, self._length, _WIDTH):
            yield from self._leaf(start)[: self._length - start]

    def get(self, index: int) -> Any:
        return self._leaf(index)[index % _WIDTH] if 0 <= index < self._length else None

    def _leaf(self, index: int) -> tuple[Any, ...]:
        node = self._root
        for shift in range(self._shift, 0, -_BITS):
            node = node[(index >> shift) % _WIDTH] or _EMPTY
        return node

    def set(self, index: int, item: Any) -> "PersistentVector":
        """A vector that shares all but the path to `index`, and has grown as far as it must."""
        root, shift = self._root, self._shift
        while index >> shift >= _WIDTH:
            root, shift = _padded((root,)), shift + _BITS
        changed = PersistentVector.__new__(PersistentVector)
        changed._root, changed._shift = _replaced(root, shift, index, item), shift
        changed._length = max(self._length, index + 1)
        return changed


def _padded(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return items + _EMPTY[len(items) :]


def _replaced(node: tuple[Any, ...], shift: int, index: int, item: Any) -> tuple[Any, ...]:
    at, children = (index >> shift) % _WIDTH, list(node)
    children[at] = _replaced(node[at] or _EMPTY, shift - _BITS, index, item) if shift else item
    return tuple(children)
