"""A folder may hold the weights of two saves, in two layouts. The older never win."""

import os
import shutil

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import core, io, layers
from refluid.errors import FormatError
from refluid.runtime.checkpoint.model_files import read_model
from running import start, store, stored


@pytest.fixture
def save(tmp_path):
    out = layers.fc(fluid.data("x", [None, 1]), 1, param_attr="w", bias_attr="b")
    executor = start()

    def save(value, params=None):
        store("w", [[value]])
        io.save_inference_model(tmp_path, ["x"], [out], executor, params_filename=params)

    return save


def by_executor(folder, params):
    with fluid.scope_guard(fluid.Scope()):
        io.load_inference_model(folder, None, params_filename=params)
        return stored("w").item()


def by_predictor(folder, params):
    files = (folder / "__model__", folder / params) if params else (folder,)
    predictor = core.create_paddle_predictor(core.AnalysisConfig(*files))
    return predictor.run([core.PaddleTensor(np.float32([[1]]))])[0].as_ndarray().item()


def as_checkpoint(folder, params):
    with fluid.scope_guard(fluid.Scope()):
        io.load_params(None, folder, filename=params)
        return stored("w").item()


def found(folder):
    return read_model(folder).tensors["w"][0].item()


@pytest.mark.parametrize(("old", "new"), [(None, "__params__"), ("__params__", None)])
@pytest.mark.parametrize("load", [by_executor, by_predictor, as_checkpoint])
def test_the_newer_layout_loads_and_the_older_is_refused(load, old, new, save, tmp_path):
    save(1, old)
    save(7, new)
    assert load(tmp_path, new) == found(tmp_path) == 7
    with pytest.raises(FormatError, match="__params__"):
        load(tmp_path, old)


def test_a_newer_file_of_any_name_makes_separate_files_stale(save, tmp_path):
    save(1)
    save(7, "numbers.bin")
    with pytest.raises(FormatError, match=r"stale: .* numbers\.bin"):
        found(tmp_path)


def test_two_layouts_with_the_same_values_both_load(save, tmp_path):
    save(7)
    save(7, "__params__")
    assert by_executor(tmp_path, None) == by_executor(tmp_path, "__params__") == 7


def test_a_snapshot_loads_by_its_name(save, tmp_path):
    save(1, "epoch_1")
    save(7, "epoch_2")
    assert by_executor(tmp_path, "epoch_1") == 1


def test_a_later_checkpoint_leaves_a_models_own_weights_current(save, tmp_path):
    save(1, "__params__")
    store("w", [[7]])
    io.save_params(None, tmp_path)
    assert by_executor(tmp_path, "__params__") == 1


@pytest.mark.parametrize("one_time", [False, True])
def test_a_copy_that_lost_its_times_is_not_guessed(one_time, save, tmp_path, tmp_path_factory):
    save(1)
    save(7, "__params__")
    copy = tmp_path_factory.mktemp("copy")
    for path in tmp_path.iterdir():
        shutil.copyfile(path, copy / path.name)
        if one_time:
            os.utime(copy / path.name, (1, 1))
    with pytest.raises(FormatError, match="different weights in __params__"):
        found(copy)
    assert by_executor(copy, "__params__") == 7


def test_a_checkpoint_saved_again_in_one_file(save, tmp_path):
    io.save_params(None, tmp_path)
    store("w", [[7]])
    io.save_params(None, tmp_path, filename="params")
    with pytest.raises(FormatError, match="stale"):
        as_checkpoint(tmp_path, None)


def test_pickles_are_not_preferred_to_a_newer_folder_of_their_name(save, tmp_path):
    program, path = fluid.default_main_program(), tmp_path / "best"
    store("w", [[1]])
    fluid.save(program, path)
    io.save_params(None, path)
    assert fluid.load_program_state(path)["w"] == 1
    store("w", [[7]])
    io.save_params(None, path)
    for load in (fluid.load_program_state, lambda path: fluid.load(program, path)):
        with pytest.raises(FormatError, match="newer values"):
            load(path)
    assert fluid.load_program_state(f"{path}.pdparams")["w"] == 1
    assert fluid.load_program_state(f"{path}/")["w"] == 7
    store("w", [[9]])
    fluid.save(program, path)
    assert fluid.load_program_state(path)["w"] == 9
