import gzip
import shlex
import struct
import subprocess
import zlib

import numpy as np
import pytest

from paddle.reader import PipeReader, creator
from refluid.errors import FormatError, Unsupported


def test_np_array():
    assert [row.tolist() for row in creator.np_array(np.eye(2))()] == [[1, 0], [0, 1]]
    assert list(creator.np_array(np.array(3))()) == [3]


def test_text_file(tmp_path):
    (tmp_path / "a").write_bytes("\ufeffcafé \r\n\nlast".encode())
    assert list(creator.text_file(tmp_path / "a")()) == ["café ", "", "last"]


def test_cloud_reader_is_refused():
    with pytest.raises(Unsupported, match="cloud_reader"):
        creator.cloud_reader(["a"], "")


# The pickles of 1 and (2, 3), each after its length.
RECORDS = b"\x04\0\0\0I1\n.\x09\0\0\0(I2\nI3\nt."
# Standard Snappy framing: the stream's mark, then a stored frame with its masked CRC-32C.
FRAMED = b"\xff\x06\0\0sNaPpY\x01\x19\0\0" + bytes.fromhex("6007d2ac") + RECORDS


def chunk(payload, compressor=0, count=2):
    fields = 0x01020304, zlib.crc32(payload), compressor, len(payload), count
    return struct.pack("<5I", *fields) + payload


def test_recordio_reads_each_compression(tmp_path):
    (tmp_path / "a").write_bytes(chunk(RECORDS) + chunk(FRAMED, 1))
    (tmp_path / "b").write_bytes(chunk(gzip.compress(RECORDS), 2))
    assert list(creator.recordio(f"{tmp_path}/a,{tmp_path}/b")()) == [1, (2, 3)] * 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (chunk(RECORDS)[:-1], "cut short"),
        (chunk(RECORDS)[:-1] + b"!", "checksum"),
        (chunk(RECORDS, 1), "decompressed"),
        (chunk(RECORDS, 7), "does not start"),
        (chunk(RECORDS, count=1), "more than"),
    ],
)
def test_recordio_refuses_damage(tmp_path, content, cause):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(FormatError, match=cause):
        list(creator.recordio([str(tmp_path / "a")])())


@pytest.mark.parametrize(("file_type", "pack"), [("plain", bytes), ("gzip", gzip.compress)])
def test_pipe_reader(tmp_path, file_type, pack):
    (tmp_path / "a b").write_bytes(pack("café\r\nx||y\nz".encode()))
    pipe = PipeReader(shlex.join(["cat", str(tmp_path / "a b")]), 2, file_type)
    assert list(pipe.get_line()) == ["café", "x||y", "z"]
    assert list(pipe.get_line(line_break="||")) == ["café\r\nx", "y\nz"]
    assert "".join(pipe.get_line(cut_lines=False)) == "café\r\nx||y\nz"


def test_pipe_reader_stops_an_endless_command_and_reports_a_failed_one():
    assert next(PipeReader("yes").get_line()) == "y"
    with pytest.raises(subprocess.CalledProcessError):
        list(PipeReader("false").get_line())
