"""RecordIO, 2018's file of training batches: checksummed chunks of records, plain or Snappy."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import count
from typing import IO

from refluid.errors import FormatError
from refluid.formats.binary import Reader
from refluid.formats.tensors import LoDArray, read_tensor, write_tensor

_MAGIC = 0x01020304
# Magic, record count, checksum, compressor, payload size.
_CHUNK_HEADER = "<5I"
# Chunks are cut short of `max_records` here, so that their size fits the header.
_MAX_CHUNK_BYTES = 2**31

# This is the framing of the snappystream library, not Snappy's standard one.
_SNAPPY_MAGIC = b"snappy\0"
# Whether it is compressed, stored size, checksum.
_FRAME_HEADER = ">BHI"
_FRAME_BYTES = 32768


class Compressor(IntEnum):
    NoCompress = 0
    Snappy = 1


def write_batches(
    file: IO[bytes],
    batches: Iterable[Sequence[LoDArray]],
    compressor: Compressor = Compressor.Snappy,
    max_records: int = 1000,
) -> int:
    """Write each batch's tensors as a record, `max_records` to a chunk. Return how many."""
    return write_records(file, map(_encode_batch, batches), compressor, max_records)


def read_batches(file: IO[bytes], source: str) -> Iterator[list[LoDArray]]:
    """Each record of a seekable file, as the tensors of a batch."""
    for index, record in enumerate(read_records(file, source)):
        reader = Reader(io.BytesIO(record), f"record {index} of {source}")
        (tensor_count,) = reader.unpack("<I", "the tensor count")
        batch = [read_tensor(reader.file, reader.subject) for _ in range(tensor_count)]
        if reader.remaining:
            raise reader.error(f"has more than its {tensor_count} tensors")
        yield batch


def write_records(
    file: IO[bytes],
    records: Iterable[bytes],
    compressor: Compressor = Compressor.Snappy,
    max_records: int = 1000,
) -> int:
    """Write records of any content, and return how many."""
    compressor, total = Compressor(compressor), 0
    for chunk in _chunks_of(records, max_records):
        payload = b"".join(struct.pack("<I", len(record)) + record for record in chunk)
        if compressor == Compressor.Snappy:
            payload = _compress(payload)
        checksum = zlib.crc32(payload)
        file.write(
            struct.pack(_CHUNK_HEADER, _MAGIC, len(chunk), checksum, compressor, len(payload))
        )
        file.write(payload)
        total += len(chunk)
    return total


def read_records(file: IO[bytes], source: str) -> Iterator[bytes]:
    """Each record of a seekable file. A chunk is checked whole before any of it is given."""
    reader = Reader(file, source)
    for index in count():
        if not reader.remaining:
            return
        reader.subject = f"chunk {index} of {source}"
        yield from _read_chunk(reader)


def _encode_batch(tensors: Sequence[LoDArray]) -> bytes:
    record = io.BytesIO()
    record.write(struct.pack("<I", len(tensors)))
    for array, lod in tensors:
        write_tensor(record, array, lod)
    return record.getvalue()


def _chunks_of(records: Iterable[bytes], max_records: int) -> Iterator[list[bytes]]:
    chunk: list[bytes] = []
    size = 0
    for record in records:
        if len(record) > _MAX_CHUNK_BYTES:
            raise FormatError(
                f"a record has {len(record):,} bytes; the limit is {_MAX_CHUNK_BYTES:,}"
            )
        if chunk and (len(chunk) >= max_records or size + len(record) > _MAX_CHUNK_BYTES):
            yield chunk
            chunk, size = [], 0
        chunk.append(record)
        size += 4 + len(record)
    if chunk:
        yield chunk


def _read_chunk(reader: Reader) -> list[bytes]:
    magic, record_count, checksum, compressor, size = reader.unpack(_CHUNK_HEADER, "the header")
    if magic != _MAGIC:
        raise reader.error("does not start as RecordIO does")
    if compressor not in list(Compressor):
        raise reader.error(f"uses compressor {compressor}; only none (0) and Snappy (1) exist")
    payload = reader.take(size, "the records")
    if zlib.crc32(payload) != checksum:
        raise reader.error("is damaged: its checksum is wrong")
    if compressor == Compressor.Snappy:
        payload = _decompress(Reader(io.BytesIO(payload), reader.subject))
    chunk = Reader(io.BytesIO(payload), reader.subject)
    records = []
    for _ in range(record_count):
        (length,) = chunk.unpack("<I", "a record")
        records.append(chunk.take(length, "a record"))
    if chunk.remaining:
        raise reader.error(f"has more than its {record_count} records")
    return records


def _compress(payload: bytes) -> bytes:
    from cramjam import snappy

    parts = [_SNAPPY_MAGIC]
    for start in range(0, len(payload), _FRAME_BYTES):
        plain = payload[start : start + _FRAME_BYTES]
        stored = min(plain, bytes(snappy.compress_raw(plain)), key=len)
        header = struct.pack(_FRAME_HEADER, stored is not plain, len(stored), _masked_crc(plain))
        parts += [header, stored]
    return b"".join(parts)


def _decompress(reader: Reader) -> bytes:
    from cramjam import DecompressionError, snappy

    if reader.take(len(_SNAPPY_MAGIC), "the Snappy header") != _SNAPPY_MAGIC:
        raise reader.error("is damaged: it has no Snappy header")
    frames = []
    while reader.remaining:
        is_compressed, size, checksum = reader.unpack(_FRAME_HEADER, "a Snappy frame")
        frame = reader.take(size, "a Snappy frame")
        if is_compressed:
            try:
                if snappy.decompress_raw_len(frame) > _FRAME_BYTES:
                    raise reader.error(f"has a Snappy frame of more than {_FRAME_BYTES} bytes")
                frame = bytes(snappy.decompress_raw(frame))
            except DecompressionError as error:
                raise reader.error(f"is damaged: {error}") from None
        if _masked_crc(frame) != checksum:
            raise reader.error("is damaged: the checksum of a Snappy frame is wrong")
        frames.append(frame)
    return b"".join(frames)


def _masked_crc(data: bytes) -> int:
    import google_crc32c

    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
