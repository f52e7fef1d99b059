import copy
import gzip
import io
import struct
import tarfile
import threading
import warnings

import numpy as np
import pytest

import paddle.v2 as paddle
from paddle._src.v2.updates import Updater
from paddle.v2 import layer
from paddle.v2.attr import Param
from paddle.v2.parameters import Parameters
from refluid.errors import FormatError
from v2_checks import LINEAR, close, dense, integers, random_parameters, train

WEIGHT, BIAS = "___fc_layer_0__.w0", "___fc_layer_0__.wbias"


def tar_of(parameters):
    file = io.BytesIO()
    parameters.to_tar(file)
    return file.getvalue()


def test_first_values():
    wide = layer.fc(dense("x", 400), 2000, name="plain")
    tuned = layer.fc(wide, 2000, name="tuned", bias_attr=Param(learning_rate=2.0))
    even = layer.fc(tuned, 9, name="even", param_attr=Param(initial_min=1, initial_max=3))
    table = layer.embedding(integers("word", 2500), 8, name="table")
    filters = layer.img_conv(dense("image", 200), 5, 100, "filters", num_channels=8)
    values = paddle.parameters.create([even, table, filters])
    spreads = {
        "_plain.w0": 1 / 20,
        "_plain.wbias": 0,
        "_tuned.wbias": 1,
        "_even.w0": 2 / 12**0.5,
        "_table.w0": 1 / 50,
        "_filters.w0": 0.1,
    }
    assert {name: values[name].std() for name in spreads} == pytest.approx(spreads, rel=0.06)
    assert 1 <= values["_even.w0"].min() < values["_even.w0"].max() <= 3


def test_the_tar_has_the_bytes_of_the_original():
    parameters, (weight, _) = random_parameters(layer.fc(dense("x", 13), 1))
    with tarfile.open(fileobj=io.BytesIO(tar_of(parameters))) as archive:
        assert archive.getnames() == [WEIGHT, f"{WEIGHT}.protobuf", BIAS, f"{BIAS}.protobuf"]
        values, config = (archive.extractfile(name).read() for name in archive.getnames()[:2])
    assert values == struct.pack("<IIQ", 0, 4, 13) + weight.tobytes()
    spread = struct.pack("<BdBd", 0x29, 0, 0x31, 1 / np.sqrt(13))
    assert config == b"\n\x12%s\x10\r%sH\rH\x01X\x00`\x01" % (WEIGHT.encode(), spread)


@pytest.mark.parametrize(("opener", "writing"), [(open, "w"), (open, "wb"), (gzip.open, "w")])
def test_files_as_programs_open_them(tmp_path, opener, writing):
    parameters, (weight, _) = random_parameters(layer.fc(dense("x", 3), 2))
    with opener(tmp_path / "a.tar", writing) as file:
        parameters.to_tar(file)
    with opener(tmp_path / "a.tar", writing.replace("w", "r")) as file:
        loaded = Parameters.from_tar(file)
    close(loaded[WEIGHT], weight)
    assert tar_of(loaded) == tar_of(parameters)


def two_layers(width):
    return layer.fc(layer.fc(dense("x", 3), 2, name="a"), width, name="b")


@pytest.mark.parametrize("damage", ["another size", "cut short"])
def test_a_bad_tar_names_the_parameter_and_changes_nothing(damage):
    parameters = paddle.parameters.create(two_layers(200))
    before = tar_of(parameters)
    other = tar_of(random_parameters(two_layers(300 if damage == "another size" else 200))[0])
    with pytest.raises(FormatError, match=r"_b\.w0"):
        parameters.init_from_tar(io.BytesIO(other if damage == "another size" else other[:5000]))
    assert tar_of(parameters) == before


def test_init_from_tar_takes_the_names_that_both_have():
    source, (weight, _) = random_parameters(layer.fc(dense("x", 3), 2, name="a"))
    parameters = paddle.parameters.create(two_layers(4))
    kept = parameters["_b.w0"]
    with pytest.warns(UserWarning, match=r"not in the tar: _b\.w0, _b\.wbias$"):
        parameters.init_from_tar(io.BytesIO(tar_of(source)), exclude_params=["_a.wbias"])
    close(parameters["_a.w0"], weight)
    close(parameters["_a.wbias"], np.zeros((1, 2)))
    close(parameters["_b.w0"], kept)


def test_mistakes_name_the_parameter():
    parameters = paddle.parameters.create(two_layers(4))
    with pytest.raises(ValueError, match=r"'_a\.w0' has the shape \(3, 2\)"):
        parameters["_a.w0"] = np.zeros(5)
    with pytest.raises(ValueError, match=r"Did you mean '_a\.wbias'"):
        parameters["_a.bias"]


@pytest.mark.parametrize(
    ("given", "mean", "spread"),
    [({"initial_mean": 5.0}, 5, 0.01), ({"initial_std": 2.0}, 0, 2)],
)
@pytest.mark.parametrize("bounds", [{"initial_min": 8, "initial_max": 9}, {"initial_max": 9}])
def test_a_mean_or_a_deviation_outranks_a_range(given, mean, spread, bounds):
    output = layer.fc(dense("x", 100), 100, param_attr=Param("w", **given, **bounds))
    values = paddle.parameters.create(output)["w"]
    assert values.mean() == pytest.approx(mean, abs=spread / 20)
    assert values.std() == pytest.approx(spread, rel=0.05)


def test_a_tar_cut_between_parameters_is_noticed():
    cost = layer.sum_cost(two_layers(4))
    parameters = paddle.parameters.create(cost)
    whole = tar_of(parameters)
    short = whole[: len(whole) // 2]
    with pytest.raises(ValueError, match=r"no parameter '_b\.w0'"):
        paddle.infer(cost, Parameters.from_tar(io.BytesIO(short)), [([1, 2, 3],)])
    with pytest.warns(UserWarning, match=r"2 of the network's parameters .* _b\.w0") as caught:
        train(cost, Parameters.from_tar(io.BytesIO(short)), [])
    assert caught[0].filename.endswith("v2_checks.py")
    with warnings.catch_warnings(action="error"):
        train(cost, Parameters.from_tar(io.BytesIO(whole)), [])
        parameters.init_from_tar(io.BytesIO(short), exclude_params=["_b.w0", "_b.wbias"])


def test_a_save_in_another_thread_waits_for_the_end_of_an_update(monkeypatch):
    cost = layer.sum_cost(layer.fc(dense("x", 1), 1, LINEAR))
    parameters, file, update = paddle.parameters.create(cost), io.BytesIO(), Updater._update
    parameters[WEIGHT] = [0]
    saver = threading.Thread(target=parameters.to_tar, args=[file])

    def interrupted(self, name, *rest):
        if name == BIAS:
            saver.start()
            saver.join(0.2)
        update(self, name, *rest)

    monkeypatch.setattr(Updater, "_update", interrupted)
    train(cost, parameters, [[([1],)]], paddle.optimizer.Momentum(learning_rate=1))
    saver.join()
    saved = Parameters.from_tar(io.BytesIO(file.getvalue()))
    assert saved[WEIGHT].item() == saved[BIAS].item() == -1


def test_a_slow_file_gets_the_values_from_the_start_of_the_save():
    parameters = paddle.parameters.create(two_layers(4))

    class Meddling(io.BytesIO):
        def write(self, data):
            parameters["_b.wbias"] = np.ones(4)
            return super().write(data)

    before = tar_of(parameters)
    parameters.to_tar(file := Meddling())
    assert file.getvalue() == before


def test_a_deep_copy_has_values_of_its_own():
    parameters = paddle.parameters.create(two_layers(4))
    before, twin = tar_of(parameters), copy.deepcopy(parameters)
    parameters["_b.wbias"] = np.ones(4)
    assert tar_of(twin) == before


def test_a_path_is_refused_and_its_file_is_left_alone(tmp_path):
    (path := tmp_path / "model.tar").write_bytes(b"earlier")
    with pytest.raises(TypeError, match="an open file, not the path"):
        Parameters().to_tar(path)
    assert path.read_bytes() == b"earlier"
