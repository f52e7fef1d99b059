import codecs
import io
import os
import pickle
import pickletools
import struct
from collections import OrderedDict

import numpy as np
import pytest

import format_samples as samples
from format_samples import STATE, WEIGHT, exact, written
from refluid.errors import FormatError
from refluid.formats.pickles import decode_pickled_model, is_pickle, read_state, write_state
from refluid.formats.program import encode_program
from refluid.formats.unpickler import read_pickle

RECONSTRUCT, RECONSTRUCT_ARGUMENTS, _ = WEIGHT.__reduce__()


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


class InputType:
    __slots__ = ("dim",)


def forged_array(shape, data, dtype=WEIGHT.dtype):
    return Calls(RECONSTRUCT, RECONSTRUCT_ARGUMENTS, (1, shape, dtype, False, data))


def read(data):
    return read_state(io.BytesIO(data), "model.pdparams")


def python2_str(data):
    return b"T" + struct.pack("<I", len(data)) + data


@pytest.mark.parametrize("seed", range(6))
def test_random_states_agree_with_the_pickle_module(seed):
    rng = np.random.default_rng(seed)
    state = STATE | {f"w{index}": samples.random_tensor(rng)[0] for index in range(20)}
    assert exact(read(written(write_state, state))) == exact(state)
    assert exact(read(pickle.dumps(OrderedDict(state), protocol=seed))) == exact(state)
    assert exact(pickle.loads(written(write_state, state))) == exact(state)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("array", [WEIGHT, WEIGHT.T, WEIGHT.astype(">f4")])
def test_arrays_come_back_native_and_writable(array, protocol):
    loaded = read(pickle.dumps({"w": array}, protocol))["w"]
    assert exact(loaded) == exact(array.astype("float32"))
    assert loaded.flags.writeable and loaded.flags.owndata and loaded.flags.c_contiguous


def test_files_need_nothing_newer_than_python_2_and_numpy_1():
    instructions = list(pickletools.genops(written(write_state, STATE)))
    assert max(opcode.proto for opcode, _, _ in instructions) == 2
    assert {name for opcode, name, _ in instructions if opcode.name == "GLOBAL"} == {
        "numpy.core.multiarray _reconstruct",
        "numpy.core.multiarray scalar",
        "numpy ndarray",
        "numpy dtype",
        "_codecs encode",
    }


def test_python_2_keeps_array_data_in_a_str():
    data = (
        b"\x80\x02}U\x01wcnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x03K\x02\x86cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R"
        b"(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89%btbs."
    ) % python2_str(WEIGHT.tobytes())
    assert exact(read(data)) == exact({"w": WEIGHT})


def test_a_named_function_is_not_called(tmp_path):
    with pytest.raises(FormatError, match=r"model\.pdparams.*mkdir"):
        read(pickle.dumps({"w": Calls(os.mkdir, (str(tmp_path / "made"),))}))
    assert not (tmp_path / "made").exists()


def doubled(times):
    value = []
    for _ in range(times):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.array([None]), "dtype 'O8'"),
        (np.zeros(1, "i4,i4"), "dtype 'V8'"),
        (Calls(np.ndarray, ((2**40,),)), "other than arrays"),
        (Calls(RECONSTRUCT, (np.ndarray, (2**40,), b"b")), "other than arrays"),
        (Calls(bytes, (2**40,)), "damaged"),
        (Calls(codecs.encode, ("text", "rot13")), "codec"),
        (forged_array((2**30,), bytes(8)), r"float32\[1073741824\] has 8 bytes"),
        (forged_array((-1, -2), bytes(8)), "impossible shape"),
        (forged_array((0, 2**40, 2**40), b""), "the limit is"),
        ([forged_array((2**16,), data) for data in [bytes(2**18)] * 64], "expands"),
        (doubled(40), "expands"),
        (doubled(70), "nested past"),
        ({(1, 2): 3}, "key"),
        (np.dtype, "other than arrays"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_hostile_values_are_refused(value, message):
    with pytest.raises(FormatError, match=rf"model\.pdparams.*{message}"):
        read(pickle.dumps({"w": value}, protocol=2))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x80\x04\x8e" + struct.pack("<Q", 2**50), "cut short"),
        (b"\x80\x05\x96" + struct.pack("<Q", 2**50), "cut short"),
        (b"\x80\x02})" + b"\x85" * 100_000 + b"Ns.", "key"),
        (b"\x80\x02]q\x00h\x00a.", "nested past"),
        (b"(inumpy\nndarray\n.", "other than arrays"),
        (b"\x80\x02cnumpy\ndtype\n}b.", "other than arrays"),
        (pickle.dumps([WEIGHT]), "not one of a dict"),
        (samples.files()["combined.tensors"], "tensor streams"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_hostile_instructions_are_refused(data, message):
    with pytest.raises(FormatError, match=rf"model\.pdparams.*{message}"):
        read(data)


def test_a_huge_memo_index_allocates_nothing():
    assert read(b"\x80\x02}r\xff\xff\xff\x7f.") == {}


def test_a_pickle_cut_anywhere_is_refused():
    data = written(write_state, {"w": WEIGHT})
    for size in range(len(data)):
        with pytest.raises(FormatError, match=r"model\.pdparams"):
            read(data[:size])


@pytest.mark.parametrize("value", [print, np.array([None]), {(1,): 2}, doubled(70)], ids=type)
def test_what_would_not_load_is_not_saved(value):
    with pytest.raises(FormatError, match="cannot save 'extra'"):
        written(write_state, {"extra": value})


def test_a_permitted_class_becomes_a_dict():
    record = InputType()
    record.dim = 13
    file = io.BytesIO(pickle.dumps([("x", record)], protocol=2))
    assert read_pickle(file, "topology", [f"{__name__}.InputType"]) == [("x", {"dim": 13})]


def test_a_model_of_2017():
    program = encode_program(samples.program())
    data = (
        b"\x80\x02}(U\x10program_desc_str%bU\x0efeed_var_names]U\x01xaU\x0ffetch_var_names]U\x01yau."
    ) % python2_str(program)
    assert is_pickle(data) and not is_pickle(program)
    model = decode_pickled_model(data, "__model__")
    assert (encode_program(model.program), *model[1:]) == (program, ["x"], ["y"])
    with pytest.raises(FormatError, match="__model__ is a pickle, but not one of a model"):
        decode_pickled_model(written(write_state, STATE), "__model__")
