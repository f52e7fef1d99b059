"""PaddlePaddle 2's names for what Fluid had, and the errors for the rest."""

import importlib

import numpy as np
import pytest

import paddle
from paddle import fluid, inference, static
from refluid.cli import main
from refluid.errors import FormatError, Unsupported

ROWS = np.float32([[1, 2, 3], [-4, 5, 6]])


@pytest.fixture
def saved(tmp_path):
    """A model's prefix, and what it should give for ROWS."""
    program, startup = static.Program(), static.Program()
    with static.program_guard(program, startup):
        x = static.data("x", [None, 3])
        out = fluid.layers.fc(x, 2, param_attr=paddle.ParamAttr(name="w"), act="tanh")
    executor = static.Executor(paddle.CPUPlace())
    executor.run(startup)
    static.save_inference_model(tmp_path / "net", x, [out], executor, program=program)
    weight = np.array(static.global_scope().find_var("w").get_tensor())
    return tmp_path / "net", np.tanh(ROWS @ weight)


def test_a_model_loads_by_its_prefix(saved):
    prefix, wanted = saved
    executor = static.Executor(paddle.CPUPlace())
    with static.scope_guard(fluid.Scope()):
        program, feeds, fetches = static.load_inference_model(prefix, executor)
        (got,) = executor.run(program, {feeds[0]: ROWS}, fetches)
    np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_each_predictor_of_a_pool_has_its_own_handles(saved):
    prefix, wanted = saved
    pool = inference.PredictorPool(inference.Config(f"{prefix}.pdmodel", f"{prefix}.pdiparams"), 2)
    predictors = [pool.retrieve(index) for index in range(2)]
    for row, predictor in enumerate(predictors):
        predictor.get_input_handle("x").copy_from_cpu(ROWS[row : row + 1])
    for row, predictor in enumerate(predictors):
        predictor.run()
        handle = predictor.get_output_handle(predictor.get_output_names()[0])
        np.testing.assert_allclose(handle.copy_to_cpu(), wanted[row : row + 1], atol=1e-6)
        assert handle.type() is inference.DataType.FLOAT32
    with pytest.raises(Unsupported, match="copy_from_cpu"):
        predictors[0].run([ROWS])


def test_the_switch_between_the_modes():
    paddle.disable_static()
    try:
        assert paddle.in_dynamic_mode()
        assert float(fluid.layers.ones([1], "float32")) == 1
    finally:
        paddle.enable_static()
    assert not paddle.in_dynamic_mode()


def test_the_later_api_is_named_as_such():
    with pytest.raises(
        AttributeError, match="to_tensor, which belongs to the API of PaddlePaddle 2"
    ):
        paddle.to_tensor  # noqa: B018
    with pytest.raises(ModuleNotFoundError, match=r"paddle\.nn, which belongs to the API"):
        importlib.import_module("paddle.nn.functional")


def test_check_names_the_runtime_that_a_project_needs(tmp_path, capsys):
    (tmp_path / "net.py").write_text("import paddle.nn as nn\nnn.Linear(1, 1)\n")
    assert main(["check", str(tmp_path)]) == 1
    assert "written for PaddlePaddle 2" in capsys.readouterr().out


def test_a_json_model_is_named_as_such(tmp_path, capsys):
    (tmp_path / "net.json").write_text('{"base_code":{"magic":"pir","version":1},"program":{}}')
    (tmp_path / "net.pdiparams").touch()
    config = inference.Config(tmp_path / "net.json", tmp_path / "net.pdiparams")
    with pytest.raises(FormatError, match="PaddlePaddle 3"):
        inference.create_predictor(config)
    assert main(["check", str(tmp_path)])
    assert "PaddlePaddle 3" in "".join(capsys.readouterr())
