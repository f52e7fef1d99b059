import gzip
import io
import struct
import tarfile

import numpy as np
import pytest

from format_samples import PARAMETERS, WEIGHT, exact, written
from refluid.errors import FormatError
from refluid.formats.v2_tar import Parameter, decode_config, encode_config, read_tar, write_tar

VALUES = struct.pack("<IIQ", 0, 4, 6) + WEIGHT.tobytes()
CONFIG = encode_config("w", 6, [3, 2])


def tar_of(*members, **attributes):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            for attribute, value in ({"size": len(content)} | attributes).items():
                setattr(member, attribute, value)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def read(data):
    return list(read_tar(io.BytesIO(data), "params.tar").values())


def test_a_config_follows_the_wire_format():
    mean, deviation = struct.pack("<d", 0), struct.pack("<d", 0.25)
    data = b"\x0a\x01w\x10\x0d\x29%b\x31%b\x48\x0d\x48\x01\x58\x00\x60\x01" % (mean, deviation)
    assert encode_config("w", 13, [13, 1], initial_std=0.25, initial_smart=True) == data
    assert encode_config(**decode_config(data)) == data


def test_tarfile_reads_what_is_written():
    data = written(write_tar, [Parameter("w", WEIGHT.astype("float64").ravel(), CONFIG)])
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        members = [(m.name, m.mode, m.mtime, archive.extractfile(m).read()) for m in archive]
    assert members == [("w", 0o644, 0, VALUES), ("w.protobuf", 0o644, 0, CONFIG)]
    assert len(data) == 4 * 512


def test_an_archive_packed_again_loads_and_keeps_unknown_fields():
    config = CONFIG + b"\x98\x01\x07"
    (parameter,) = read(tar_of(("w.protobuf", config), ("README", b"hi"), ("w", VALUES), mtime=0.5))
    assert exact(parameter) == exact(Parameter("w", WEIGHT, config))


@pytest.mark.parametrize("seed", range(5))
def test_random_parameters_round_trip(seed):
    rng = np.random.default_rng(seed)
    parameters = []
    for name in rng.permutation(["w", "_fc.wbias", "权重", "long" * 40, "../a/b"]).tolist():
        values = rng.standard_normal(rng.integers(1, 30, size=2), "float32")
        parameters.append(Parameter(name, values, encode_config(name, values.size, values.shape)))
    data = written(write_tar, parameters)
    assert exact(read(data)) == exact(parameters)
    assert written(write_tar, read(data)) == data


def test_compressed_archives():
    data = gzip.compress(written(write_tar, PARAMETERS))
    with gzip.open(io.BytesIO(data)) as file:
        assert list(read_tar(file, "params.tar.gz")) == ["_fc.w0", "_fc.wbias"]
    with gzip.open(io.BytesIO(data[:-9])) as file, pytest.raises(FormatError, match="cannot read"):
        read_tar(file, "params.tar.gz")
    with pytest.raises(FormatError, match=r"gzip\.open"):
        read(data)


def test_a_cut_inside_a_parameter_names_it():
    data = written(write_tar, PARAMETERS)
    for size in range(len(data) // 2 + 512, len(data), 16):
        with pytest.raises(FormatError, match=r"'_fc\.wbias"):
            read(data[:size])


def test_a_damaged_header_is_not_taken_for_the_end():
    data = bytearray(written(write_tar, PARAMETERS))
    data[len(data) // 2] ^= 1
    with pytest.raises(FormatError, match=r"damaged at or after '_fc\.w0\.protobuf'"):
        read(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (tar_of(("w", VALUES)), "'w' in params.tar has no config"),
        (tar_of(("w.protobuf", CONFIG)), "'w' in params.tar has no values"),
        (tar_of(("w", VALUES[:-4]), ("w.protobuf", CONFIG)), "'w'.* 20 bytes for 6 values"),
        (tar_of(("w", b"\1" + VALUES[1:]), ("w.protobuf", CONFIG)), "'w'.* header of float32"),
        (tar_of(("w", VALUES), ("w.protobuf", CONFIG[:3])), "config of the parameter 'w'"),
        (tar_of(("w", VALUES), ("w.protobuf", encode_config("v", 6))), "'w'.* config of 'v'"),
        (tar_of(("w", VALUES), ("w.protobuf", encode_config("w", 6, [4, 2]))), r"'w'.*\[4, 2\]"),
        (tar_of(("w", VALUES), ("w", VALUES)), "'w'.* twice"),
        (tar_of(("w", b""), type=tarfile.SYMTYPE, linkname="v"), "'w'.* not a plain file"),
        (tar_of(("__model__", b"\x0a")), "no paddle.v2 parameters"),
        (b"", "not a tar file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_refused(data, message):
    with pytest.raises(FormatError, match=message):
        read(data)


def test_values_must_fit_their_config_to_be_saved():
    with pytest.raises(FormatError, match="'w' has 2 values"):
        written(write_tar, [Parameter("w", WEIGHT[0], CONFIG)])
