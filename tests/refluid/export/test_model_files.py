import numpy as np
import pytest

import paddle.fluid as fluid
from refluid.errors import FormatError
from refluid.runtime.checkpoint.model_files import find_model, read_model


def save(folder, model=None, params=None):
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        attr = fluid.ParamAttr("w", fluid.initializer.Constant(3.0))
        y = fluid.layers.fc(fluid.data("x", [None, 2]), 1, param_attr=attr)
        executor = fluid.Executor(fluid.CPUPlace())
        executor.run(fluid.default_startup_program())
        fluid.io.save_inference_model(str(folder), ["x"], [y], executor, None, model, params)


@pytest.mark.parametrize(
    "model, params",
    [(None, None), (None, "__params__"), ("model", "params"), ("net.pdmodel", "net.pdiparams")],
)
def test_a_layout_is_found_from_its_file_its_folder_and_the_folder_above(tmp_path, model, params):
    folder = tmp_path / "model"
    save(folder, model, params)
    for path in (folder / (model or "__model__"), folder, tmp_path):
        np.testing.assert_array_equal(read_model(path).tensors["w"][0], [[3.0], [3.0]])


def test_other_names_must_be_given(tmp_path):
    save(tmp_path, "net", "numbers")
    with pytest.raises(FormatError, match="holds no saved model"):
        find_model(tmp_path)
    with pytest.raises(FormatError, match="lacks weights"):
        find_model(tmp_path / "net")
    assert read_model(tmp_path, "net", "numbers").feeds == ["x"]


def test_a_choice_is_not_guessed(tmp_path):
    save(tmp_path, "a.pdmodel", "a.pdiparams")
    save(tmp_path, "b.pdmodel", "b.pdiparams")
    save(tmp_path, "c", "params")
    with pytest.raises(FormatError, match=r"several models \(a.pdmodel, b.pdmodel\)"):
        find_model(tmp_path)
    with pytest.raises(FormatError, match="several parameter files"):
        find_model(tmp_path / "c")
    assert find_model(tmp_path / "b.pdmodel").params == tmp_path / "b.pdiparams"


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(FormatError, match="there is no file or folder"):
        find_model(tmp_path / "absent")
