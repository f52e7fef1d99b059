"""Tensor streams: the content of separate and combined parameter files.

Readers take a seekable binary file, and `source`, which names it in errors. Their arrays are
writable and own their memory. `expected` is a declared dtype and shape, which the file must fit.
"""

import math
import struct
from collections.abc import Mapping
from typing import IO, NamedTuple

import numpy as np

from refluid.errors import FeedError, FormatError
from refluid.formats import limits
from refluid.formats.binary import Reader, bytes_of
from refluid.formats.limits import quoted
from refluid.formats.program import decode_tensor_desc
from refluid.formats.schema import new_message, parse_message
from refluid.ir import NO_LOD, LoD, VarSpec, VarType

LoDArray = tuple[np.ndarray, LoD]

_INT64 = np.dtype("<i8")
_MAX_DESCRIPTION_BYTES = 1024


class SelectedRowsData(NamedTuple):
    """A SelectedRows value: some rows of a table that has `height` of them."""

    rows: np.ndarray
    height: int
    values: np.ndarray


def write_tensor(file: IO[bytes], array: np.ndarray, lod: LoD = NO_LOD) -> None:
    """Write one LoDTensor stream."""
    array = np.atleast_1d(array)
    lod.check_rows(len(array))
    file.write(struct.pack("<IQ", 0, len(lod)))
    for level in lod:
        file.write(struct.pack("<Q", level.offsets.nbytes))
        file.write(bytes_of(level.offsets))
    _write_elements(file, array)


def read_tensor(file: IO[bytes], source: str, expected: VarSpec | None = None) -> LoDArray:
    """Read one LoDTensor stream, and leave the file just after it."""
    reader = Reader(file, source)
    spec, lod = _read_header(reader)
    check_fits(spec, expected, source)
    return _read_elements(reader, spec), lod


def read_separate(file: IO[bytes], source: str, expected: VarSpec | None = None) -> LoDArray:
    """Read a file that holds one stream and nothing else. SelectedRows come as the whole table."""
    if _holds_selected_rows(file):
        return _to_dense(read_selected_rows(file, source, expected), source, expected), NO_LOD
    read = _read_2017_tensor if _holds_2017_tensor(file) else read_tensor
    tensor = read(file, source, expected)
    _require_end(Reader(file, source))
    return tensor


def write_combined(file: IO[bytes], tensors: Mapping[str, LoDArray]) -> None:
    """Write LoDTensor streams end to end, in the order of their names."""
    for name in sorted(tensors):
        write_tensor(file, *tensors[name])


def read_combined(
    file: IO[bytes], source: str, expected: Mapping[str, VarSpec | None]
) -> dict[str, LoDArray]:
    """Read a combined file. It holds no names, so `expected` must have just those saved."""
    names, start = sorted(expected), file.tell()
    stored = _scan_headers(Reader(file, source), names)
    mismatches = (
        f"{quoted(name)} is {expected[name]} in the program, but {spec} in the file"
        for name, spec in zip(names, stored)
        if not _fits(spec, expected[name])
    )
    mismatch = next(mismatches, "")
    if len(stored) != len(names):
        if not mismatch and len(stored) < len(names):
            mismatch = f"there is none for {quoted(names[len(stored)])}"
        raise FormatError(
            f"{source} holds {len(stored)} tensors, but the program has {len(names)} to load; "
            f"{mismatch or f'the first one left over is {stored[len(names)]}'}"
        )
    if mismatch:
        raise FormatError(f"{source}: {mismatch}")
    file.seek(start)
    return {name: read_tensor(file, _part_of(source, name)) for name in names}


def describe_tensors(file: IO[bytes], source: str) -> list[VarSpec]:
    """What a separate or a combined file holds, without a program to say which it is."""
    if _holds_selected_rows(file):
        _, height, values = read_selected_rows(file, source)
        shape = (height, *values.shape[1:])
        return [VarSpec(shape, VarType.of(values.dtype), kind=VarType.SELECTED_ROWS)]
    if _holds_2017_tensor(file):
        array, lod = read_separate(file, source)
        return [VarSpec(array.shape, VarType.of(array.dtype), len(lod))]
    return _scan_headers(Reader(file, source), [])


def write_selected_rows(file: IO[bytes], sparse: SelectedRowsData) -> None:
    """Write one SelectedRows stream."""
    file.write(struct.pack("<IQ", 0, len(sparse.rows)))
    file.write(bytes_of(np.asarray(sparse.rows, _INT64)))
    file.write(struct.pack("<q", sparse.height))
    _write_elements(file, sparse.values)


def read_selected_rows(
    file: IO[bytes], source: str, expected: VarSpec | None = None
) -> SelectedRowsData:
    """Read a file that holds one SelectedRows stream. `expected` describes the whole table."""
    reader = Reader(file, source)
    _read_version(reader)
    rows = reader.array(reader.unpack("<Q", "the row count"), _INT64, "the row numbers")
    (height,) = reader.unpack("<q", "the height")
    spec = _read_description(reader)
    if expected and expected.shape:
        expected = expected.with_shape(-1, *expected.shape[1:])
    check_fits(spec, expected, source)
    limits.check_shape((height, *spec.shape[1:]), source)
    if len(rows) != spec.shape[0]:
        raise reader.error(f"has {len(rows)} row numbers for {spec.shape[0]} rows")
    if height < 0 or ((rows < 0) | (rows >= height)).any():
        raise reader.error(f"has a row number outside its height, {height}")
    values = _read_elements(reader, spec)
    _require_end(reader)
    return SelectedRowsData(rows, height, values)


def _holds_2017_tensor(file: IO[bytes]) -> bool:
    """A description starts with the byte 8, which no count of LoD levels has in that place."""
    start, head = file.tell(), file.read(9)
    file.seek(start)
    return head[:4] == bytes(4) and head[8:] == b"\x08"


def _holds_selected_rows(file: IO[bytes]) -> bool:
    """A stream does not record its kind, but only in SelectedRows do these sizes add up."""
    start = file.tell()
    try:
        reader = Reader(file, "")
        _read_version(reader)
        (count,) = reader.unpack("<Q", "the row count")
        reader.skip((count + 1) * _INT64.itemsize, "the row numbers")
        spec = _read_description(reader)
        return reader.remaining == math.prod(spec.shape) * spec.dtype.numpy.itemsize
    except FormatError:
        return False
    finally:
        file.seek(start)


def _to_dense(sparse: SelectedRowsData, source: str, expected: VarSpec | None) -> np.ndarray:
    """Rows that are not listed are zeros, and those listed twice add up."""
    rows, height, values = sparse
    spec = VarSpec((height, *values.shape[1:]), VarType.of(values.dtype))
    # A SelectedRows variable may be declared with its height or with its number of rows.
    if expected and expected.kind is not VarType.SELECTED_ROWS:
        check_fits(spec, expected, source)
    try:
        table = np.zeros(spec.shape, values.dtype)
    except MemoryError:
        raise FormatError(f"{source} stands for {spec}, which does not fit in memory") from None
    np.add.at(table, rows, values)
    return table


def check_fits(stored: VarSpec, expected: VarSpec | None, subject: str) -> None:
    """Refuse a stored tensor whose dtype or shape is not the declared one."""
    if not _fits(stored, expected):
        raise FormatError(f"{subject} holds {stored}, but the program expects {expected}")


def _fits(stored: VarSpec, expected: VarSpec | None) -> bool:
    if expected is None:
        return True
    if expected.shape and stored.rank != expected.rank:
        return False
    # Scripts set int32 tables of indices into variables that they declared int64, and save them.
    dtypes = {stored.dtype, expected.dtype}
    same_type = len(dtypes) == 1 or dtypes == {VarType.INT32, VarType.INT64}
    sizes = zip(stored.shape, expected.shape)
    return same_type and all(want in (got, -1) for got, want in sizes)


def _part_of(source: str, name: str) -> str:
    return f"the variable {quoted(name)} in {source}"


def _scan_headers(reader: Reader, names: list[str]) -> list[VarSpec]:
    """Describe every stream in a file, skipping the elements."""
    source = reader.subject
    stored: list[VarSpec] = []
    while reader.remaining:
        count = len(stored)
        if count < len(names):
            reader.subject = _part_of(source, names[count])
        else:
            reader.subject = f"what follows the {count} tensors in {source}"
        spec, _ = _read_header(reader)
        reader.skip(math.prod(spec.shape) * spec.dtype.numpy.itemsize, f"a tensor of {spec}")
        stored.append(spec)
    return stored


def _write_elements(file: IO[bytes], array: np.ndarray) -> None:
    limits.check_shape(array.shape, "the tensor to save")
    array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    message = new_message("TensorDesc", data_type=VarType.of(array.dtype), dims=array.shape)
    description = message.SerializeToString()
    file.write(struct.pack("<Ii", 0, len(description)) + description)
    file.write(bytes_of(array))


def _read_2017_tensor(file: IO[bytes], source: str, expected: VarSpec | None) -> LoDArray:
    """In 2017, the LoD came after the elements."""
    reader = Reader(file, source)
    spec = _read_description(reader)
    check_fits(spec, expected, source)
    return _read_elements(reader, spec), _checked_lod(reader, _read_levels(reader), spec)


def _read_header(reader: Reader) -> tuple[VarSpec, LoD]:
    _read_version(reader)
    levels = _read_levels(reader)
    spec = _read_description(reader)
    return spec, _checked_lod(reader, levels, spec)


def _read_levels(reader: Reader) -> list[np.ndarray]:
    (level_count,) = reader.unpack("<Q", "the LoD")
    if level_count > limits.MAX_LOD_LEVELS:
        raise reader.error(f"has {level_count} LoD levels; the limit is {limits.MAX_LOD_LEVELS}")
    levels = []
    for _ in range(level_count):
        (size,) = reader.unpack("<Q", "the LoD")
        if size % _INT64.itemsize:
            raise reader.error(f"is damaged: a LoD level cannot have {size} bytes")
        levels.append(reader.array((size // _INT64.itemsize,), _INT64, "the LoD"))
    return levels


def _checked_lod(reader: Reader, levels: list[np.ndarray], spec: VarSpec) -> LoD:
    try:
        lod = LoD.from_offsets(levels)
        lod.check_rows(spec.shape[0])
    except FeedError as error:
        raise reader.error(f"is damaged: {error}") from None
    return lod


def _read_version(reader: Reader) -> None:
    version = reader.take(4, "the header")
    if version[0] == 0x80 and 2 <= version[1] <= 5:
        raise reader.error(
            "is a pickle, not a tensor stream: load it with fluid.load or fluid.load_dygraph"
        )
    if any(version):
        raise reader.error(f"is not a tensor stream: it has {version!r} in place of a header")


def _read_description(reader: Reader) -> VarSpec:
    version, size = reader.unpack("<II", "the header")
    if version or size > _MAX_DESCRIPTION_BYTES:
        raise reader.error("is damaged, or is not a tensor stream")
    message = parse_message("TensorDesc", reader.take(size, "the header"), reader.subject)
    spec = decode_tensor_desc(message, reader.subject)
    if -1 in spec.shape:
        raise reader.error(f"is damaged: it has the shape {list(message.dims)}")
    return spec if spec.shape else spec.with_shape(1)


def _read_elements(reader: Reader, spec: VarSpec) -> np.ndarray:
    array = reader.array(spec.shape, spec.dtype.numpy, f"a tensor of {spec}")
    if spec.dtype == VarType.BOOL and array.view(np.uint8).max(initial=0) > 1:
        raise reader.error("is damaged: it has a bool that is neither 0 nor 1")
    return array


def _require_end(reader: Reader) -> None:
    if reader.remaining:
        raise reader.error(
            f"has {reader.remaining:,} bytes after its tensor. "
            "If it is a combined file, pass its name as the file name"
        )
