"""Reading binary files without trusting the sizes that they state."""

import io
import math
import struct
from typing import IO, Any

import numpy as np

from refluid.errors import FormatError


class Reader:
    """Reads a seekable file. Nothing is allocated before the file is known to hold it."""

    def __init__(self, file: IO[bytes], subject: str) -> None:
        self.file = file
        # What errors call the part being read.
        self.subject = subject
        start = file.tell()
        self._end = file.seek(0, io.SEEK_END)
        file.seek(start)

    @property
    def remaining(self) -> int:
        return self._end - self.file.tell()

    def error(self, problem: str) -> FormatError:
        return FormatError(f"{self.subject} {problem}")

    def take(self, size: int, what: str) -> bytes:
        self._require(size, self.remaining, what)
        data = self.file.read(size)
        self._require(size, len(data), what)
        return data

    def skip(self, size: int, what: str) -> None:
        self._require(size, self.remaining, what)
        self.file.seek(size, io.SEEK_CUR)

    def unpack(self, layout: str, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout), what))

    def array(self, shape: tuple[int, ...], dtype: np.dtype, what: str) -> np.ndarray:
        """Read straight into a new array."""
        size = math.prod(shape) * dtype.itemsize
        self._require(size, self.remaining, what)
        array = np.empty(shape, dtype)
        unread, file = bytes_of(array), self.file
        # An unbuffered file may deliver less than was asked for.
        while unread and (filled := file.readinto(unread)):  # type: ignore[attr-defined]
            unread = unread[filled:]
        self._require(size, size - len(unread), what)
        return array

    def _require(self, size: int, available: int, what: str) -> None:
        if size > available:
            raise self.error(
                f"is cut short or damaged: {size:,} bytes are needed for {what}, "
                f"but {available:,} are left"
            )


def bytes_of(array: np.ndarray) -> memoryview:
    """An array's bytes in row-major order. Only a strided array is copied."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
