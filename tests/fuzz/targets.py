"""One function for each parser. Given any bytes, it returns or raises a short FormatError."""

import contextlib
import gzip
import io
import os
import pickle
import struct
import tarfile
import tempfile
import zlib
from collections import OrderedDict
from pathlib import Path

import format_samples as samples
import paddle2_samples
from refluid.errors import FormatError
from refluid.formats import (
    folder,
    multi_slot,
    paths,
    pickles,
    program,
    recordio,
    recordio_v2,
    tensors,
    unpickler,
    v2_tar,
)
from refluid.ir import VarType


@contextlib.contextmanager
def may_refuse():
    try:
        yield
    except FormatError as error:
        assert len(str(error)) < 2000


def parse_program(data):
    with may_refuse():
        decoded = program.decode_program(data)
        assert len(list(decoded.walk())) <= sum(len(block.ops) for block in decoded.blocks)
        encoded = program.encode_program(decoded)
        assert program.encode_program(program.decode_program(encoded)) == encoded


def parse_tensors(data):
    with may_refuse():
        tensors.read_separate(io.BytesIO(data), "file")
    with may_refuse():
        tensors.read_combined(io.BytesIO(data), "file", dict.fromkeys(samples.TENSORS))
    with may_refuse():
        tensors.read_selected_rows(io.BytesIO(data), "file")


def parse_pickle(data):
    with may_refuse():
        pickles.read_state(io.BytesIO(data), "file")
    with may_refuse():
        pickles.decode_pickled_model(data, "file")
    with may_refuse():
        unpickler.read_pickle(io.BytesIO(data), "file", ["v2.Type"])


def parse_recordio(data):
    # Mutations rarely keep a checksum, so the bytes are also tried with the first one mended.
    size = int.from_bytes(data[16:20], "little")
    mended = data[:8] + struct.pack("<I", zlib.crc32(data[20 : 20 + size])) + data[12:]
    for content in (data, mended):
        with may_refuse():
            list(recordio.read_batches(io.BytesIO(content), "file"))


def parse_v2_recordio(data):
    size = int.from_bytes(data[12:16], "little")
    mended = data[:4] + struct.pack("<I", zlib.crc32(data[20 : 20 + size])) + data[8:]
    for content in (data, mended):
        with may_refuse():
            list(recordio_v2.read_records(io.BytesIO(content), "file"))


def parse_tar(data):
    mended = bytearray(data)
    for start in range(0, len(data) - 511, 512):
        if data[start + 257 : start + 262] == b"ustar":
            mended[start + 148 : start + 156] = b" " * 8
            mended[start + 148 : start + 156] = b"%06o\0 " % sum(mended[start : start + 512])
    for content in (data, bytes(mended)):
        with may_refuse():
            v2_tar.read_tar(io.BytesIO(content), "file")


def parse_multi_slot(data):
    slots = [
        multi_slot.SlotSpec("ids", VarType.INT64),
        multi_slot.SlotSpec("weights", VarType.FP32),
    ]
    with may_refuse():
        for ids, weights in multi_slot.read_columns(io.BytesIO(data), "file", slots):
            assert ids.samples.count == weights.samples.count
            assert len(ids.values) == ids.samples.total and ids.samples.lengths.all()


PARTS = [folder.MARKER, "a", "b", "", ".refluid-stage-0", "c\\", "\udcff", folder.MARKER]


def recover_marker(data):
    """Every four bytes plant a file, folder, pipe or link in a checkpoint."""
    with tempfile.TemporaryDirectory() as scratch:
        outside, checkpoint = Path(scratch, "outside"), Path(scratch, "checkpoint")
        checkpoint.mkdir()
        outside.mkdir()
        (outside / "a").write_bytes(b"private")
        links = [outside, outside / "b", checkpoint, checkpoint / "a", checkpoint / folder.MARKER]
        for kind, *parts in struct.iter_unpack("4B", data[: min(len(data), 32) // 4 * 4]):
            path = checkpoint.joinpath(*(PARTS[part % len(PARTS)] for part in parts))
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                if kind % 8 < len(links):
                    path.symlink_to(links[kind % 8])
                else:
                    [Path.touch, Path.mkdir, os.mkfifo][kind % 8 - len(links)](path)
        before = sorted(os.walk(outside))
        with may_refuse():
            paths.path_inside(checkpoint, data.decode(errors="replace"))
        for name in ("a", "b/a"):
            with may_refuse(), folder.saved_folder(checkpoint) as saved:
                assert saved.read(name) != b"private"
        with contextlib.suppress(FormatError):
            folder.save_files(checkpoint, {"b/a": b"new"})
            with folder.saved_folder(checkpoint) as saved:
                assert saved.read("b/a") == b"new"
        assert sorted(os.walk(outside)) == before
        assert (outside / "a").read_bytes() == b"private"


def _seeds(*suffixes):
    return [data for name, data in samples.files().items() if name.endswith(suffixes)]


def _pickle_seeds():
    model = {"program_desc_str": _seeds("pdmodel")[0], "feed_var_names": [], "fetch_var_names": []}
    states = [pickle.dumps(OrderedDict(samples.STATE), protocol) for protocol in (0, 2, 5)]
    record = b"\x80\x02cv2\nType\n)\x81N}U\x03dimK\x0ds\x86b."
    return [*_seeds("pdparams"), *states, pickle.dumps(model, 3), record]


def _v2_recordio_seeds():
    plain = b"\2\0\0\0ab"
    zipped = gzip.compress(plain, mtime=0)
    return [*_seeds("chunks"), samples.v2_chunk(plain, 0), samples.v2_chunk(zipped, 2)]


def _tar_seeds():
    long_name = tarfile.TarInfo("w" * 101)
    headers = [long_name.tobuf(style) for style in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)]
    return [header + _seeds("tar")[0] for header in (b"", *headers)]


# From name to the function and valid inputs to start from.
TARGETS = {
    "program": (parse_program, _seeds("pdmodel")),
    "paddle2": (parse_program, paddle2_samples.files()),
    "tensors": (parse_tensors, _seeds("tensor", "tensors", "rows")),
    "pickle": (parse_pickle, _pickle_seeds()),
    "recordio": (parse_recordio, _seeds("recordio")),
    "v2_recordio": (parse_v2_recordio, _v2_recordio_seeds()),
    "tar": (parse_tar, _tar_seeds()),
    "multi_slot": (parse_multi_slot, [b"2 7 18446744073709551615 1 0.5\r\n\n1 -3 2 1e3 nan\n"]),
    "marker": (recover_marker, [bytes([5, 0, 1, 3, 5, 0, 2, 1, 6, 4, 3, 3, 5, 2, 1, 3])]),
}
