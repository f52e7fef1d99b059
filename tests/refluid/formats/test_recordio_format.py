import gzip
import io
import struct
import zlib

import numpy as np
import pytest

from format_samples import exact, random_tensor, v2_chunk, written
from refluid.errors import FormatError
from refluid.formats import limits, recordio_v2
from refluid.formats.recordio import (
    Compressor,
    read_batches,
    read_records,
    write_batches,
    write_records,
)


def chunk(payload, count=1, compressor=0):
    header = struct.pack("<5I", 0x01020304, count, zlib.crc32(payload), compressor, len(payload))
    return header + payload


def frame(flag, stored, plain):
    crc = 0xFFFFFFFF
    for byte in plain:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
    return struct.pack(">BHI", flag, len(stored), masked) + stored


def snappy_chunk(frames):
    return chunk(b"snappy\0" + frames, compressor=1)


def read(data):
    return list(read_records(io.BytesIO(data), "train.recordio"))


def test_bytes_follow_the_layout():
    plain = written(write_records, [b"a", b"", b"bc"], Compressor.NoCompress, 2)
    assert plain == chunk(b"\1\0\0\0a\0\0\0\0", count=2) + chunk(b"\2\0\0\0bc")
    assert written(write_records, [b"a"]) == snappy_chunk(frame(0, b"\1\0\0\0a", b"\1\0\0\0a"))


def test_a_record_spans_stored_and_compressed_frames():
    # Snappy for nine bytes: the literal "a", then eight bytes copied from one back.
    frames = frame(0, b"\x09\0\0\0", b"\x09\0\0\0") + frame(1, b"\x09\x00a\x11\x01", b"a" * 9)
    assert read(snappy_chunk(frames)) == [b"a" * 9]


@pytest.mark.parametrize("compressor", Compressor)
@pytest.mark.parametrize("seed", range(4))
def test_random_batches_round_trip(seed, compressor):
    rng = np.random.default_rng(seed)
    batches = [[random_tensor(rng) for _ in range(rng.integers(4))] for _ in range(9)]
    file = io.BytesIO()
    assert write_batches(file, iter(batches), compressor, seed + 1) == 9
    file.seek(0)
    assert exact(list(read_batches(file, "train.recordio"))) == exact(batches)


def test_long_records_are_compressed_where_that_helps():
    records = [bytes(100_000), np.random.default_rng(0).bytes(100_000)]
    data = written(write_records, records)
    assert read(data) == records
    assert len(data) < 110_000


@pytest.mark.parametrize("compressor", Compressor)
def test_any_cut_or_flipped_byte_in_a_chunk_is_refused(compressor):
    data = written(write_records, [b"first" * 9, b"second"], compressor)
    for at in range(1, len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(FormatError, match=r"chunk 0 of train\.recordio"):
                read(damaged)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (chunk(b"", compressor=2), "compressor 2"),
        (chunk(b"\xff\xff\xff\xff"), "cut short"),
        (chunk(b"", count=2**32 - 1), "cut short"),
        (snappy_chunk(frame(0, bytes(4), b"other")), "checksum of a Snappy frame"),
        (snappy_chunk(frame(1, b"\xff\xff\xff\xff\x07", b"")), "more than 32768 bytes"),
        (snappy_chunk(frame(1, b"\x09\x11\x01", b"")), "damaged"),
    ],
)
def test_a_wrong_chunk_with_a_right_checksum_is_refused(data, message):
    with pytest.raises(FormatError, match=message):
        read(data)


@pytest.mark.parametrize("record", [b"\1\0\0\0", b"\0\0\0\0extra"])
def test_a_record_holds_just_its_tensors(record):
    file = io.BytesIO(written(write_records, [bytes(4), record]))
    with pytest.raises(FormatError, match=r"record 1 of train\.recordio"):
        list(read_batches(file, "train.recordio"))


def test_a_gzip_chunk_of_v2_must_be_whole_and_within_the_limit(monkeypatch):
    def read_v2(payload):
        return list(recordio_v2.read_records(io.BytesIO(v2_chunk(payload, compressor=2)), "file"))

    payload = gzip.compress(b"\x60\0\0\0" + bytes(96))
    monkeypatch.setattr(limits, "MAX_GZIP_CHUNK_BYTES", 100)
    assert read_v2(payload) == [bytes(96)]
    with pytest.raises(FormatError, match="not one whole gzip stream"):
        read_v2(payload[:-1])
    monkeypatch.setattr(limits, "MAX_GZIP_CHUNK_BYTES", 99)
    with pytest.raises(FormatError, match="limit of 99 bytes"):
        read_v2(payload)
