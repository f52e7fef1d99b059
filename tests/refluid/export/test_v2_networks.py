import numpy as np
import onnxruntime

import paddle.v2 as paddle
from paddle.v2 import data_type, layer
from refluid.cli import main
from v2_checks import close, dense, random_parameters, sequences


def exported(output, samples, folder, **inputs):
    """What ONNX Runtime gives for the inputs, and what `infer` gives for the same samples."""
    inference = paddle.inference.Inference(random_parameters(output)[0], output)
    inference.save_inference_model(folder / "model")
    inputs = {name: np.asarray(value) for name, value in inputs.items()}
    np.savez(folder / "batch.npz", **inputs)
    paths = [str(folder / name) for name in ("model", "model.onnx", "batch.npz")]
    assert main(["export", paths[0], "--onnx", paths[1], "--example", paths[2]]) == 0
    return onnxruntime.InferenceSession(paths[1]).run(None, inputs)[0], inference.infer(samples)


def test_windows(tmp_path):
    x, rows = dense("x", 2, 1), sequences(2, 5, 0, 3)
    output = layer.addto([layer.first_seq(x, stride=2), layer.pooling(x, stride=2)])
    fed = {"x": np.concatenate(rows), "x_lengths": [5, 0, 3]}
    close(*exported(output, list(zip(rows)), tmp_path, **fed))


def test_pooling_of_whole_nested_sequences(tmp_path):
    x, parts = dense("x", 2, 2), sequences(2, 2, 1, 3)
    fed = {"x": np.concatenate(parts), "x_lengths": [2, 1, 3], "x_outer_lengths": [2, 1]}
    close(*exported(layer.pooling(x), [(parts[:2],), (parts[2:],)], tmp_path, **fed))


def test_a_sparse_input(tmp_path):
    output = layer.fc(layer.data("x", data_type.sparse_binary_vector(4)), 3)
    fed = {"x": np.c_[[0, 3, 2]], "x_lengths": [2, 1]}
    close(*exported(output, [([0, 3],), ([2],)], tmp_path, **fed))


def test_an_embedding_of_minus_one(tmp_path):
    output = layer.embedding(layer.data("x", data_type.integer_value(4)), 3)
    close(*exported(output, [(3,), (-1,), (0,)], tmp_path, x=np.c_[[3, -1, 0]]))


def test_a_response_norm_of_an_even_size(tmp_path):
    output, (rows,) = layer.img_cmrnorm(dense("x", 12), 2, 1.0, num_channels=3), sequences(12, 2)
    close(*exported(output, list(zip(rows)), tmp_path, x=rows))
