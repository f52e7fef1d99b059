from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.torch import load_file

import paddle.fluid as fluid
import refluid
from paddle.fluid import layers
from refluid.cli import main


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(build=lambda x: x):
    y = build(layers.fc(fluid.data("x", [None, 3]), 2))
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    fluid.io.save_inference_model("net", ["x"], [y], executor)


def refusal(capsys, *arguments):
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert main(["export", *arguments]) == 2
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_it_writes_a_model_and_weights_that_the_module_loads(capsys):
    save()
    assert main(["export", "net", "--onnx", "out/a.onnx", "--safetensors", "a.safetensors"]) == 0
    assert "ONNX Runtime agrees" in capsys.readouterr().out
    onnx.checker.check_model("out/a.onnx", full_check=True)
    weights = load_file("a.safetensors")
    kept = fluid.global_scope().find_var("fc_0.w_0").get_tensor()
    np.testing.assert_array_equal(weights["fc_0.w_0"], kept)
    refluid.to_torch("net").load_state_dict(weights, strict=True)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("net", "say what to write"),
        ("absent --onnx a", "there is no file or folder absent"),
        ("net --onnx net/fc_0.w_0", "one of the model's own files"),
        ("net --onnx net", "is a folder"),
        ("net --onnx a --safetensors ./a", "the same file"),
        ("net --onnx a --example net/__model__", "not a file of arrays"),
        ("net --onnx a --example absent.npz", "absent.npz"),
        ("net --onnx a --example other.npz", "no array 'x'"),
        ("net --onnx a --example text.npz", "'x' is wrong"),
        ("net --onnx a --example wide.npz", "does not run on the example"),
    ],
)
def test_bad_input_gets_one_line(capsys, arguments, cause):
    save()
    np.savez("other.npz", y=np.ones(3))
    np.savez("text.npz", x=np.array(["a"]))
    np.savez("wide.npz", x=np.ones((1, 5), "float32"))
    assert cause in refusal(capsys, *arguments.split())


def test_a_refused_model_leaves_no_file(capsys):
    save(lambda x: x + layers.uniform_random([1]))
    assert "uniform_random" in refusal(capsys, "net", "--onnx", "a", "--safetensors", "b")


def test_an_example_serves_where_generated_inputs_do_not(capsys):
    save(lambda x: layers.reshape(x, [7, 2]))
    assert "--example" in refusal(capsys, "net", "--onnx", "a")
    np.savez("seven.npz", x=np.ones((7, 3), "float32"))
    assert main(["export", "net", "--onnx", "a", "--example", "seven.npz"]) == 0


def test_a_missing_library_is_named(capsys, monkeypatch):
    save()
    monkeypatch.setattr("refluid.export.extras.find_spec", lambda name: None)
    assert "pip install safetensors" in refusal(capsys, "net", "--safetensors", "a")
