"""Compares each architecture of `paddle.vision.models` with Paddle 2, here and as ONNX.

python bench/paddle2_vision.py save FOLDER [NAME ...]     with PaddlePaddle 2.6
python bench/paddle2_vision.py check FOLDER [NAME ...]    with refluid
"""

import sys
from pathlib import Path

import numpy as np

# The side of the images, and the arguments. VGG's classifier is AlexNet's with 500 MB of weights.
MODELS = {
    "LeNet": (28, {}),
    "resnet18": (64, {}),
    "mobilenet_v1": (64, {"scale": 0.25}),
    "mobilenet_v2": (64, {}),
    "mobilenet_v3_small": (64, {}),
    "mobilenet_v3_large": (64, {}),
    "shufflenet_v2_x0_25": (64, {}),
    "squeezenet1_0": (64, {}),
    "squeezenet1_1": (64, {}),
    "vgg11": (64, {"num_classes": 0}),
    "googlenet": (224, {}),
    "inception_v3": (139, {}),
    "densenet121": (64, {}),
    "resnext50_32x4d": (64, {}),
    "alexnet": (224, {}),
    "wide_resnet50_2": (64, {}),
}


def save(folder, name):
    import paddle

    side, arguments = MODELS[name]
    shape = (1 if name == "LeNet" else 3, side, side)
    paddle.seed(0)
    first, x = np.random.RandomState(0).randn(2, 2, *shape).astype("float32")
    model = getattr(paddle.vision.models, name)(**arguments)
    # Real statistics keep a deep network's activations in range.
    for layer in model.sublayers():
        if hasattr(layer, "_momentum"):
            layer._momentum = 0.0
    with paddle.no_grad():
        model(paddle.to_tensor(first))
        model.eval()
        results = paddle.utils.flatten(model(paddle.to_tensor(x)))
    spec = paddle.static.InputSpec([None, *shape], name="x")
    paddle.jit.save(model, str(folder / name / "model"), [spec])
    np.savez(folder / name / "results.npz", x, *(each.numpy() for each in results))


def check(folder, name):
    import onnxruntime

    from refluid.export.onnx.model import to_onnx
    from refluid.runtime.checkpoint.model_files import read_model
    from refluid.runtime.predictor import Predictor

    x, *wanted = np.load(folder / name / "results.npz").values()
    model = read_model(folder / name)
    here = [each.rows.numpy() for each in Predictor(model)([x])]
    exported = onnxruntime.InferenceSession(to_onnx(model, []).data).run(None, {"x": x})
    errors = []
    for results in (here, exported):
        pairs = list(zip(results, wanted, strict=True))
        assert all(got.shape == want.shape for got, want in pairs), name
        errors.append(max(np.abs(got - want).max() / np.abs(want).max() for got, want in pairs))
    print(f"{name:22} refluid {errors[0]:.0e}   ONNX {errors[1]:.0e}", flush=True)
    assert max(errors) < 1e-3, name


if __name__ == "__main__":
    action, target, *names = sys.argv[1:]
    for each in names or MODELS:
        {"save": save, "check": check}[action](Path(target), each)
