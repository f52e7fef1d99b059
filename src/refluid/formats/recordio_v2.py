"""The RecordIO of `paddle.v2`. Fluid's has the same magic, but another header and framing."""

import io
import itertools
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import IO

from refluid.formats import limits
from refluid.formats.binary import Reader

_MAGIC = 0x01020304
# Magic, checksum, compressor, payload size, record count.
_CHUNK_HEADER = "<5I"
_PLAIN, _SNAPPY, _GZIP = range(3)


def encode_chunk(records: Sequence[bytes]) -> bytes:
    """A Snappy chunk. A file is one or more chunks end to end."""
    from cramjam import snappy

    plain = b"".join(len(record).to_bytes(4, "little") + record for record in records)
    payload = bytes(snappy.compress(plain))
    fields = _MAGIC, zlib.crc32(payload), _SNAPPY, len(payload), len(records)
    return struct.pack(_CHUNK_HEADER, *fields) + payload


def read_records(file: IO[bytes], source: str) -> Iterator[bytes]:
    """Each record of a seekable file."""
    reader = Reader(file, source)
    for index in itertools.count():
        if not reader.remaining:
            break
        reader.subject = f"chunk {index} of {source}"
        magic, checksum, compressor, size, count = reader.unpack(_CHUNK_HEADER, "the header")
        if magic != _MAGIC or compressor > _GZIP:
            raise reader.error("does not start as the RecordIO of paddle.v2 does")
        stored = reader.take(size, "its payload")
        if zlib.crc32(stored) != checksum:
            raise reader.error("does not match its checksum")
        records = Reader(io.BytesIO(_expand(stored, compressor, reader)), reader.subject)
        for _ in range(count):
            yield records.take(records.unpack("<I", "a record")[0], "a record")
        if records.remaining:
            raise reader.error(f"holds more than the {count} records that it declares")


def _expand(stored: bytes, compressor: int, reader: Reader) -> bytes:
    from cramjam import DecompressionError, snappy

    if compressor == _PLAIN:
        return stored
    try:
        return _gunzip(stored, reader) if compressor == _GZIP else bytes(snappy.decompress(stored))
    except (DecompressionError, OSError, zlib.error) as error:
        raise reader.error(f"cannot be decompressed: {error}") from error


def _gunzip(stored: bytes, reader: Reader) -> bytes:
    # Unlike Snappy, gzip can expand a thousandfold.
    stream, limit = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS), limits.MAX_GZIP_CHUNK_BYTES
    plain = stream.decompress(stored, limit + 1)
    if len(plain) > limit:
        raise reader.error(f"expands past the limit of {limit:,} bytes")
    if not stream.eof or stream.unused_data:
        raise reader.error("cannot be decompressed: it is not one whole gzip stream")
    return plain
