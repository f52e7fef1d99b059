"""The parameters tar of `paddle.v2`: each parameter's values, then its ParameterConfig.

Members are only ever read into memory, so their names reach no file system.
"""

import io
import math
import struct
import tarfile
import zlib
from collections.abc import Iterable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from refluid.errors import FormatError
from refluid.formats import limits
from refluid.formats.binary import bytes_of
from refluid.formats.limits import quoted, shortened
from refluid.formats.schema import new_message, parse_message

_CONFIG_SUFFIX = ".protobuf"
_FLOAT32 = np.dtype("<f4")
# Values start with the format, 0, and the bytes per value. Their count follows.
_VALUES_MAGIC = struct.pack("<II", 0, _FLOAT32.itemsize)
_VALUES_START = 16


class Parameter(NamedTuple):
    """`config` is a serialized ParameterConfig, kept whole so that saving loses nothing."""

    name: str
    values: np.ndarray
    config: bytes


def encode_config(name: str, size: int, dims: Sequence[int] = (), **settings: Any) -> bytes:
    """A ParameterConfig. `settings` are its other fields, such as `initial_std` or `is_static`."""
    always = {
        "initial_mean": 0.0,
        "initial_std": 0.01,
        "initial_strategy": 0,
        "initial_smart": False,
    }
    config = new_message("ParameterConfig", name=name, size=size, dims=dims, **always | settings)
    return config.SerializeToString()


def decode_config(config: bytes, subject: str = "the config") -> dict[str, Any]:
    """The fields that a ParameterConfig sets, as the arguments of `encode_config`."""
    message = parse_message("ParameterConfig", config, subject)
    return {field.name: value for field, value in message.ListFields()} | {"dims": [*message.dims]}


def encode_values(values: np.ndarray) -> bytes:
    """A parameter's values, as in a tar member or a file of their own."""
    data = bytes_of(np.asarray(values, _FLOAT32))
    return _VALUES_MAGIC + struct.pack("<Q", values.size) + data


def decode_values(data: bytes | memoryview, subject: str) -> np.ndarray:
    """The flat float32 values in a tar member or a file of their own."""
    if len(data) < _VALUES_START or not holds_values(data):
        raise FormatError(f"{subject} does not start with the header of float32 values")
    (count,) = struct.unpack_from("<Q", data, len(_VALUES_MAGIC))
    if (size := len(data) - _VALUES_START) != count * _FLOAT32.itemsize:
        raise FormatError(f"{subject} has {size:,} bytes for {count:,} values")
    return np.frombuffer(data, _FLOAT32, offset=_VALUES_START).copy()


def write_tar(file: IO[bytes], parameters: Iterable[Parameter]) -> None:
    """Write the bytes that the original would. Like it, leave out tar's closing blocks.

    Nothing is written unless every parameter fits its config.
    """
    parameters = list(parameters)
    for parameter in parameters:
        _shape_for(parameter, f"the parameter {quoted(parameter.name)}")
    for name, values, config in parameters:
        _write_member(file, name, encode_values(values))
        _write_member(file, name + _CONFIG_SUFFIX, config)


def read_tar(file: IO[bytes], source: str) -> dict[str, Parameter]:
    """The parameters in file order, shaped as their configs say. The file need not seek."""
    try:
        data = file.read()
    except (OSError, EOFError, zlib.error) as error:
        # Programs pass `gzip.open(path)`.
        raise FormatError(f"cannot read {source}: {error}") from error
    members = _read_members(data, source)
    parameters = {}
    for member, content in members.items():
        name = member.removesuffix(_CONFIG_SUFFIX)
        subject = f"the parameter {quoted(name)} in {source}"
        if name == member:
            if holds_values(content) and name + _CONFIG_SUFFIX not in members:
                raise FormatError(f"{subject} has no config: the file is cut short or damaged")
        elif name not in members:
            raise FormatError(f"{subject} has no values")
        else:
            flat = Parameter(name, decode_values(members[name], subject), bytes(content))
            parameters[name] = flat._replace(values=flat.values.reshape(_shape_for(flat, subject)))
    if not parameters:
        raise FormatError(f"{source} holds no paddle.v2 parameters")
    return parameters


def holds_values(data: bytes | memoryview) -> bool:
    return data[: len(_VALUES_MAGIC)] == _VALUES_MAGIC


def _shape_for(parameter: Parameter, subject: str) -> list[int]:
    """The shape that a parameter's config gives, which must agree with its values."""
    config = decode_config(parameter.config, f"the config of {subject}")
    if config["name"] != parameter.name:
        raise FormatError(f"{subject} has the config of {quoted(config['name'])}")
    shape = config["dims"] or [1, config["size"]]
    limits.check_shape(shape, subject)
    if not parameter.values.size == config["size"] == math.prod(shape):
        raise FormatError(
            f"{subject} has {parameter.values.size} values, "
            f"but its config says {config['size']} in the shape {shape}"
        )
    return shape


def _read_members(data: bytes, source: str) -> dict[str, memoryview]:
    if data.startswith(b"\x1f\x8b"):
        raise FormatError(f"{source} is compressed: open it with gzip.open")
    members: dict[str, memoryview] = {}
    end, place = 0, "at its start"
    try:
        with tarfile.TarFile(fileobj=io.BytesIO(data), encoding="utf-8") as archive:
            for member in archive:
                place = f"at or after {quoted(member.name)}"
                if member.issparse() or not (member.isfile() or member.isdir()) or member.size < 0:
                    raise tarfile.TarError("it is not a plain file")
                if archive.offset <= end or member.name in members:
                    raise tarfile.TarError("it occurs twice")
                start, end = member.offset_data, archive.offset
                if member.isfile():
                    members[member.name] = memoryview(data)[start : start + member.size]
        # tarfile takes a damaged header for the end of the archive.
        if data[end:].strip(b"\0"):
            raise tarfile.TarError("bad header")
    except (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError) as error:
        raise FormatError(
            f"{source} is not a tar file, or is cut short or damaged {place}: {shortened(error)}"
        ) from None
    return members


def _write_member(file: IO[bytes], name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    headers = member.tobuf(tarfile.GNU_FORMAT, "utf-8")
    file.write(headers[: -tarfile.BLOCKSIZE] + _as_in_python2(headers[-tarfile.BLOCKSIZE :]))
    file.write(content)
    file.write(bytes(-len(content) % tarfile.BLOCKSIZE))


def _as_in_python2(header: bytes) -> bytes:
    """Python 2 wrote a file's device numbers as zeros, where Python 3 leaves them blank."""
    devices, checksum = slice(329, 345), slice(148, 156)
    block = bytearray(header)
    block[devices] = b"0000000\0" * 2
    block[checksum] = b" " * 8
    block[checksum] = b"%06o\0 " % sum(block)
    return bytes(block)
