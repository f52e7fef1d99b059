"""The files that are pickles: `.pdparams`, `.pdopt` and 2017's `__model__`."""

import io
import pickle
import struct
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from refluid.errors import FormatError
from refluid.formats.limits import MAX_PICKLE_NESTING, quoted
from refluid.formats.program import decode_program
from refluid.formats.unpickler import DTYPE_CODES, checked_key, read_pickle
from refluid.ir import ProgramDesc


class PickledModel(NamedTuple):
    """An inference model of 2017. It lists its inputs and outputs, and has no feed operators."""

    program: ProgramDesc
    feed_names: list[str]
    fetch_names: list[str]


def is_pickle(data: bytes) -> bool:
    """Tell a pickle from a program or a tensor stream by its first byte."""
    return data.startswith(pickle.PROTO)


def decode_pickled_model(data: bytes, source: str) -> PickledModel:
    """Read a `__model__` for which `is_pickle` holds."""
    match read_pickle(io.BytesIO(data), source):
        case {
            "program_desc_str": str() | bytes() as program,
            "feed_var_names": [*feeds],
            "fetch_var_names": [*fetches],
        } if all(isinstance(name, str) for name in feeds + fetches):
            if isinstance(program, str):
                program = program.encode("latin1", errors="replace")
            return PickledModel(decode_program(program, source), feeds, fetches)
    raise FormatError(f"{source} is a pickle, but not one of a model")


def read_state(file: IO[bytes], source: str) -> dict[str, Any]:
    """Read a `.pdparams` or `.pdopt` file: arrays and plain values by name."""
    start = file.tell()
    if file.read(4) == bytes(4):
        raise FormatError(
            f"{source} holds tensor streams, not a pickle: "
            "load it with load_params or load_persistables, giving its name as `filename`"
        )
    file.seek(start)
    state = read_pickle(file, source)
    if not isinstance(state, dict) or not all(isinstance(name, str) for name in state):
        raise FormatError(f"{source} is a pickle, but not one of a dict from names to values")
    return state


def write_state(file: IO[bytes], state: Mapping[str, Any]) -> None:
    """Write a `.pdparams` or `.pdopt` file that Python 2 and NumPy 1 can read too.

    The pickle module cannot: it would name `numpy._core`, which is new in NumPy 2.
    """
    file.write(pickle.PROTO + b"\x02" + pickle.EMPTY_DICT)
    for name, value in state.items():
        try:
            _write(file, str(name))
            _write(file, value)
        except FormatError as error:
            raise FormatError(f"cannot save {quoted(name)}: {error}") from None
        file.write(pickle.SETITEM)
    file.write(pickle.STOP)


class _GlobalRef(NamedTuple):
    module: str
    name: str


class _Reduce(NamedTuple):
    function: _GlobalRef
    arguments: tuple[Any, ...]
    state: Any = None


def _write(file: IO[bytes], value: Any, depth: int = 1) -> None:
    if depth > MAX_PICKLE_NESTING:
        raise FormatError(f"it is nested past the limit of {MAX_PICKLE_NESTING}")

    def write_all(start: bytes, items: Any, end: bytes) -> None:
        file.write(start)
        for item in items:
            _write(file, item, depth + 1)
        file.write(end)

    match value:
        case np.ndarray() | np.generic():
            _write(file, _numpy_call(value), depth)
        case bytes():
            encode = _GlobalRef("_codecs", "encode")
            _write(file, _Reduce(encode, (value.decode("latin1"), "latin1")), depth)
        case _GlobalRef(module, name):
            file.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())
        case _Reduce(function, arguments, state):
            write_all(b"", [function, arguments], pickle.REDUCE)
            if state is not None:
                write_all(b"", [state], pickle.BUILD)
        case str():
            _write_text(file, value)
        case None | bool():
            file.write(_opcodes(value))
        case int():
            file.write(_opcodes(int(value)))
        case float():
            file.write(_opcodes(float(value)))
        case list():
            write_all(pickle.MARK, value, pickle.LIST)
        case tuple():
            write_all(pickle.MARK, value, pickle.TUPLE)
        case Mapping():
            pairs = [(checked_key(key), item) for key, item in value.items()]
            write_all(pickle.MARK, [part for pair in pairs for part in pair], pickle.DICT)
        case _:
            raise FormatError(f"a {type(value).__name__} is not an array or a plain value")


def _opcodes(number: float | None) -> bytes:
    """The pickle of a number, without its header and its end."""
    return pickle.dumps(number, protocol=2)[2:-1]


def _write_text(file: IO[bytes], text: str) -> None:
    data = text.encode(errors="surrogatepass")
    if len(data) >= 2**32:
        raise FormatError("it takes more than the 4 GiB that this format allows; use save_params")
    file.write(pickle.BINUNICODE + struct.pack("<I", len(data)))
    file.write(data)


def _numpy_call(value: np.ndarray | np.generic) -> _Reduce:
    byte_order, code = value.dtype.str[0], value.dtype.str[1:]
    if code not in DTYPE_CODES:
        raise FormatError(f"the dtype {value.dtype} is not a bool, an integer or a float")
    dtype_state = (3, byte_order, None, None, None, -1, -1, 0)
    dtype = _Reduce(_GlobalRef("numpy", "dtype"), (code, False, True), dtype_state)
    if isinstance(value, np.generic):
        return _Reduce(_GlobalRef("numpy.core.multiarray", "scalar"), (dtype, value.tobytes()))
    return _Reduce(
        _GlobalRef("numpy.core.multiarray", "_reconstruct"),
        (_GlobalRef("numpy", "ndarray"), (0,), b"b"),
        (1, value.shape, dtype, False, value.tobytes()),
    )
