"""An unpickler that makes only numeric arrays and plain containers, and runs nothing from a file.

Limiting the names that a pickle may use is not enough. NumPy trusts the state that it is given,
and the C unpickler trusts sizes and memo indices. So this builds on the Python unpickler, replaces
each instruction that calls, hashes or allocates, and never hands NumPy a file's state.
"""

import math
import pickle
from collections.abc import Callable, Collection
from dataclasses import dataclass
from types import SimpleNamespace
from typing import IO, Any, ClassVar

import numpy as np

from refluid.errors import FormatError
from refluid.formats import limits
from refluid.formats.binary import Reader
from refluid.formats.limits import quoted, shortened

DTYPE_CODES = frozenset(["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
_SCALARS = (str, bytes, int, float, type(None))

_REFUSED_OPCODES = [
    *("INST", "OBJ", "NEWOBJ_EX", "EXT1", "EXT2", "EXT4", "PERSID", "BINPERSID"),
    *("EMPTY_SET", "FROZENSET", "ADDITEMS", "NEXT_BUFFER", "READONLY_BUFFER"),
]


def read_pickle(file: IO[bytes], source: str, records: Collection[str] = ()) -> Any:
    """Read a pickle of Python 2 or 3 from a seekable file. Python 2's `str` is read as Latin-1.

    An instance of a class named in `records`, as "module.Class", becomes a dict of its attributes.
    """
    try:
        unpickler = _Unpickler(Reader(file, "it"), records)
        return unpickler.plain(unpickler.load())
    except FormatError as error:
        raise FormatError(f"cannot load {source}: {error}") from None
    except (OSError, MemoryError):
        raise
    except Exception as error:
        # The pickle module reports damage with whatever exception it happens to cause.
        detail = f"{type(error).__name__}: {shortened(error)}"
        raise FormatError(f"{source} is damaged, or is not a pickle ({detail})") from None


@dataclass(frozen=True)
class _Global:
    """Stands for a class or function, which is never imported."""

    name: str


@dataclass
class _Pending:
    """An object whose state comes later in the pickle."""

    finish: Callable[[Any], Any]
    value: Any = None


class _Unpickler(pickle._Unpickler):
    stack: list[Any]
    memo: dict[int, Any]
    read: Callable[[int], bytes]
    readline: Callable[[], bytes]
    pop_mark: Callable[[], list[Any]]

    def __init__(self, reader: Reader, records: Collection[str]) -> None:
        file = SimpleNamespace(
            read=lambda size: reader.take(size, "the next item"), readline=reader.file.readline
        )
        super().__init__(file, encoding="latin1")
        self._records = records
        # A pickle can use one item many times over. An honest one is copied twice at most.
        self._budget = 2 * reader.remaining + 2**20
        self._constructors: dict[str, Callable[..., Any]] = {
            "numpy.ndarray": self._refuse,
            "numpy.dtype": _start_dtype,
            "numpy.core.multiarray._reconstruct": self._start_array,
            "numpy.core.multiarray.scalar": lambda dtype, data: self._array(data, dtype, ())[()],
            "numpy.core.numeric._frombuffer": self._array,
            "_codecs.encode": self._encode,
            "__builtin__.bytes": lambda: b"",
            "collections.OrderedDict": self._ordered_dict,
        }

    def find_class(self, module: str, name: str) -> _Global:
        full_name = f"{module}.{name}"
        known_as = full_name.replace("numpy._core.", "numpy.core.")
        if known_as not in self._constructors and known_as not in self._records:
            raise FormatError(
                f"it asks for {quoted(full_name)}, but only arrays and plain containers are loaded"
            )
        return _Global(known_as)

    def plain(self, value: Any, depth: int = 0) -> Any:
        """The finished form of an unpickled value, as a tree with no stand-ins."""
        self._spend(1)
        if depth > limits.MAX_PICKLE_NESTING:
            raise FormatError(f"it is nested past the limit of {limits.MAX_PICKLE_NESTING}")
        if isinstance(value, _SCALARS):
            return value
        if isinstance(value, _Pending) and value.value is not None:
            value = value.value
        if isinstance(value, dict):
            return {key: self.plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self.plain(item, depth + 1) for item in value)
        if not isinstance(value, np.ndarray | np.generic):
            self._refuse()
        return value

    def _spend(self, amount: int) -> None:
        self._budget -= amount
        if self._budget < 0:
            raise FormatError("it expands to far more than its own size")

    def _refuse(self, *arguments: Any) -> None:
        raise FormatError("it holds something other than arrays and plain containers")

    # What the permitted globals do

    def _encode(self, text: str, codec: str) -> bytes:
        if codec != "latin1":
            raise FormatError("it asks for a codec other than latin1")
        self._spend(len(text))
        return text.encode("latin1")

    def _ordered_dict(self, pairs: Collection[Any] = ()) -> dict[Any, Any]:
        self._spend(len(pairs))
        return {checked_key(key): value for key, value in pairs}

    def _start_array(self, cls: _Global, shape: Any, dtype: Any) -> _Pending:
        if cls != _Global("numpy.ndarray"):
            self._refuse()
        return _Pending(self._finish_array)

    def _finish_array(self, state: tuple[Any, ...]) -> np.ndarray:
        _, shape, dtype, is_fortran, data = state
        return self._array(data, dtype, shape, "F" if is_fortran else "C")

    def _array(self, data: bytes | str, dtype: _Pending, shape: Any, order: Any = "C") -> Any:
        element = dtype.value
        if not isinstance(element, np.dtype) or order not in ("C", "F"):
            self._refuse()
        if not all(type(size) is int and 0 <= size <= limits.MAX_ELEMENTS for size in shape):
            raise FormatError("an array has an impossible shape")
        limits.check_shape(shape, "an array")
        if isinstance(data, str):
            data = self._encode(data, "latin1")
        if len(data) != math.prod(shape) * element.itemsize:
            raise FormatError(f"an array of {element.name}{list(shape)} has {len(data):,} bytes")
        self._spend(len(data))
        stored = np.frombuffer(data, element).reshape(shape, order=order)
        if element.kind == "b":
            stored = stored.view(np.uint8)
        return stored.astype(element.name, order="C")

    # Instructions

    def _load_reduce(self) -> None:
        arguments = self.stack.pop()
        self.stack[-1] = self._constructors[self.stack[-1].name](*arguments)

    def _load_newobj(self) -> None:
        self.stack.pop()
        if self.stack[-1].name not in self._records:
            self._refuse()
        self.stack[-1] = _Pending(self._finish_record)

    def _finish_record(self, state: Any) -> dict[Any, Any]:
        # A class with __slots__ saves a pair of dicts, and either may be None.
        parts = state if isinstance(state, tuple) else (state, None)
        attributes, slots = (part or {} for part in parts)
        return self._ordered_dict([*attributes.items(), *slots.items()])

    def _load_build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if not isinstance(target, _Pending):
            self._refuse()
        target.value = target.finish(state)

    def _load_dict(self) -> None:
        items = self.pop_mark()
        self.stack.append({})
        self._set_items(items)

    def _load_setitem(self) -> None:
        value, key = self.stack.pop(), self.stack.pop()
        self._set_items([key, value])

    def _load_setitems(self) -> None:
        self._set_items(self.pop_mark())

    def _set_items(self, items: list[Any]) -> None:
        self.stack[-1].update(zip(map(checked_key, items[::2]), items[1::2], strict=True))

    def _load_put(self) -> None:
        self.memo[checked_key(int(self.readline()))] = self.stack[-1]

    def _load_bytearray(self) -> None:
        self.stack.append(self.read(int.from_bytes(self.read(8), "little")))

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **pickle._Unpickler.dispatch,
        **dict.fromkeys([getattr(pickle, name)[0] for name in _REFUSED_OPCODES], _refuse),
        pickle.REDUCE[0]: _load_reduce,
        pickle.NEWOBJ[0]: _load_newobj,
        pickle.BUILD[0]: _load_build,
        pickle.DICT[0]: _load_dict,
        pickle.SETITEM[0]: _load_setitem,
        pickle.SETITEMS[0]: _load_setitems,
        pickle.PUT[0]: _load_put,
        pickle.BYTEARRAY8[0]: _load_bytearray,
    }


def _start_dtype(code: str, align: object, copy: object) -> _Pending:
    if not isinstance(code, str):
        raise FormatError("a dtype has no name")
    if code not in DTYPE_CODES:
        raise FormatError(f"it has an array of dtype {quoted(code)}, but only numbers are loaded")
    return _Pending(lambda state: np.dtype(f">{code}" if state[1] == ">" else f"<{code}"))


def checked_key(key: Any) -> Any:
    """A dict's key, if it is of a kind that can be loaded."""
    # Hashing a deep tuple overflows the C stack, and long integers can be made to collide.
    if not isinstance(key, _SCALARS) or (isinstance(key, int) and key.bit_length() > 64):
        raise FormatError("it has a key that is neither a string nor a number")
    return key
