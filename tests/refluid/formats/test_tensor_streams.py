import io
import pickle
import struct
import tracemalloc

import numpy as np
import pytest

from format_samples import SPARSE, WEIGHT, WORDS, exact, random_tensor, written
from refluid.errors import FormatError
from refluid.formats import tensors
from refluid.ir import NO_LOD, VarSpec, VarType

PAIR = {"b": (WEIGHT[0], NO_LOD), "w": (WEIGHT, NO_LOD)}
PAIR_SPECS = {"b": VarSpec((2,)), "w": VarSpec((3, 2))}


def stream(description=b"\x08\x05\x10\x02", data=bytes(8), levels=()):
    lod = b"".join(struct.pack(f"<Q{len(level)}q", 8 * len(level), *level) for level in levels)
    header = struct.pack("<IQ", 0, len(levels)) + lod + struct.pack("<Ii", 0, len(description))
    return header + description + data


def read(data, expected=None):
    return tensors.read_separate(io.BytesIO(data), "fc.w", expected)


def read_combined(data, expected):
    return tensors.read_combined(io.BytesIO(data), "params", expected)


def test_bytes_follow_the_layout():
    expected = stream(b"\x08\x03\x10\x05\x10\x01", WORDS[0].tobytes(), [[0, 2, 3], [0, 2, 2, 5]])
    assert written(tensors.write_tensor, *WORDS) == expected


@pytest.mark.parametrize("seed", range(10))
def test_random_tensors_round_trip(seed):
    rng = np.random.default_rng(seed)
    saved = {f"w{index}": random_tensor(rng) for index in range(20)}
    loaded = read_combined(written(tensors.write_combined, saved), dict.fromkeys(saved))
    assert exact(loaded) == exact(saved)
    assert all(array.flags.writeable and array.flags.owndata for array, _ in loaded.values())


@pytest.mark.parametrize("array", [WEIGHT.T, WEIGHT[::2], WEIGHT.astype(">f4"), np.float32(3)])
def test_any_memory_layout_is_written_row_major(array):
    loaded, _ = read(written(tensors.write_tensor, array))
    assert exact(loaded) == exact(np.array(array, "float32", ndmin=1))


def test_large_tensors_are_not_copied(tmp_path):
    array = np.ones(2**20)
    read(stream())
    tracemalloc.start()
    with open(tmp_path / "w", "w+b") as file:
        tensors.write_tensor(file, array)
        write_peak = tracemalloc.get_traced_memory()[1]
        file.seek(0)
        tensors.read_tensor(file, "w")
    read_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert write_peak < 0.1 * array.nbytes
    assert read_peak < 1.1 * array.nbytes


def test_a_stream_cut_anywhere_is_refused():
    data = written(tensors.write_tensor, *WORDS)
    for size in range(len(data)):
        with pytest.raises(FormatError, match=r"fc\.w is cut short"):
            read(data[:size])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (stream(b"\x08\x05" + b"\x10\x80\x80\x80\x01" * 2), "the limit is"),
        (stream(b"\x08\x05" + b"\x10\x80\x80\x40" * 2), "4,398,046,511,104 bytes are needed"),
        (stream(b"\x08\x05\x10" + b"\xff" * 9 + b"\x01"), r"shape \[-1\]"),
        (stream(b"\x08\x13\x10\x01"), "SIZE_T"),
        (stream(b"\x10\x02"), "not a TensorDesc"),
        (stream(b"\x08\x00\x10\x01", b"\x02"), "neither 0 nor 1"),
        (stream(levels=[[0, 977]]), "977"),
        (stream(levels=[[0, 3, 2]]), "fall from 3 to 2"),
        (stream(levels=[[]]), "start at 0"),
        (stream(levels=[[0, 2]] * 17), "17 LoD levels"),
        (struct.pack("<IQQ", 0, 1, 2**62), "cut short"),
        (stream() * 2, "combined file"),
        (pickle.dumps({}, 2), "is a pickle"),
        (b"version https://git-lfs", "not a tensor stream"),
    ],
)
def test_damage_is_refused(data, message):
    with pytest.raises(FormatError, match=rf"^fc\.w.*{message}"):
        read(data)


@pytest.mark.parametrize("expected", [VarSpec((3, 2)), VarSpec((-1, 2)), VarSpec()])
def test_unknown_sizes_fit(expected):
    assert exact(read(written(tensors.write_tensor, WEIGHT), expected)[0]) == exact(WEIGHT)


@pytest.mark.parametrize(
    "expected", [VarSpec((2, 3)), VarSpec((3,)), VarSpec((3, 2), VarType.FP64)]
)
def test_a_misfit_is_refused(expected):
    with pytest.raises(FormatError) as error:
        read(written(tensors.write_tensor, WEIGHT), expected)
    assert str(error.value) == f"fc.w holds float32[3, 2], but the program expects {expected}"


def test_combined_files_are_in_code_point_order():
    names = ["W_3", "w.1", "w/1", "w_1", "w_10", "w_2"]
    saved = {name: (np.array([names.index(name)]), NO_LOD) for name in reversed(names)}
    file = io.BytesIO(written(tensors.write_combined, saved))
    assert [tensors.read_tensor(file, "params")[0].item() for _ in names] == list(range(6))


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        ({"b": None}, r"2 tensors.* has 1 .*left over is float32\[3, 2\]"),
        ({"w": VarSpec((3, 2))}, r"2 tensors.* has 1 .*'w' is float32\[3, 2\].* float32\[2\]"),
        (PAIR_SPECS | {"z": None}, "2 tensors.* has 3 .*none for 'z'"),
        (PAIR_SPECS | {"c": VarSpec((9,))}, r"2 tensors.* has 3 .*'c' is float32\[9\]"),
        (PAIR_SPECS | {"w": VarSpec((3, 7))}, r"'w' is float32\[3, 7\]"),
    ],
)
def test_a_combined_file_of_another_program_is_explained(expected, message):
    with pytest.raises(FormatError, match=f"^params.*{message}"):
        read_combined(written(tensors.write_combined, PAIR), expected)


def test_a_short_combined_file_names_the_variable():
    with pytest.raises(FormatError, match="'w' in params is cut short"):
        read_combined(written(tensors.write_combined, PAIR)[:-1], PAIR_SPECS)


def test_selected_rows_follow_the_layout():
    data = struct.pack("<IQ3qqIi", 0, 3, 7, 0, 3, 10, 0, 6) + b"\x08\x05\x10\x03\x10\x02"
    data += WEIGHT.tobytes()
    assert written(tensors.write_selected_rows, SPARSE) == data
    loaded = tensors.read_selected_rows(io.BytesIO(data), "table", VarSpec((10, 2)))
    assert exact(loaded) == exact(SPARSE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"height": 7}, "outside its height"),
        ({"rows": np.array([0, -1, 2])}, "outside its height"),
        ({"rows": np.array([0])}, "1 row numbers for 3 rows"),
        ({"height": 2**50}, "the limit is"),
    ],
)
def test_bad_selected_rows_are_refused(change, message):
    data = written(tensors.write_selected_rows, SPARSE._replace(**change))
    with pytest.raises(FormatError, match=f"^table.*{message}"):
        tensors.read_selected_rows(io.BytesIO(data), "table")
