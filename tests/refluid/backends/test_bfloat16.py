import math

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from kernel_oracle import Draw
from paddle.fluid import layers
from refluid.backends.cpu import bfloat16
from refluid.errors import Unsupported
from refluid.ops.math.bfloat16 import bfloat16_fc
from refluid.ops.math.linear import fc
from refluid.ops.state.storage import prepack
from running import assert_pass_changes_nothing, planned_types, run, start, stored

native = pytest.mark.skipif(not bfloat16.is_native(), reason="needs AVX512-BF16 without AMX")
fast = pytest.mark.skipif(
    not torch.cpu.get_capabilities().get("avx512_bf16"), reason="needs AVX512-BF16"
)


def rounded(x):
    return torch.as_tensor(x).detach().bfloat16().double()


@native
@pytest.mark.parametrize("seed", range(25))
def test_the_native_kernel_rounds_only_the_factors(seed):
    draw = Draw(seed)
    rows, depth, width = (draw.choice(1, 2, 5, 16, 33, 64, 100, 257, 801) for _ in range(3))
    shapes = (rows, depth), (depth, width), (width,), (rows, width)
    x, weight, bias, grad = (draw.layout(draw.tensor(*s)).detach().requires_grad_() for s in shapes)
    out = bfloat16_fc(x, weight, bias)
    with torch.no_grad():
        frozen = bfloat16_fc(x, prepack(weight), bias, activation_type="relu")
    product = rounded(x) @ rounded(weight) + bias
    expected = [product, product.relu(), rounded(grad) @ rounded(weight).T]
    expected += [rounded(x).T @ rounded(grad), grad.double().sum(0)]
    actual = [out, frozen, *torch.autograd.grad(out, [x, weight, bias], grad)]
    for got, wanted in zip(actual, expected, strict=True):
        torch.testing.assert_close(got.double(), wanted, rtol=0, atol=2e-4)


@fast
@pytest.mark.parametrize("activation", ["", "relu", "tanh", "sigmoid", "gelu", "gelu_tanh"])
@pytest.mark.parametrize("prepare", [torch.clone, prepack])
@pytest.mark.parametrize("onednn", [False, True])
def test_each_path_is_near_float32_and_keeps_nan_in_its_row(
    monkeypatch, both_paths, activation, prepare, onednn
):
    if onednn:
        monkeypatch.setattr(bfloat16, "is_native", lambda: False)
    draw, attrs = Draw(0), {"in_num_col_dims": 2, "activation_type": activation}
    x, weight, bias = draw.tensor(3, 7, 45), draw.tensor(45, 70, scale=0.1), draw.tensor(1, 70)
    x[1, 2, 0] = math.nan
    actual, exact = bfloat16_fc(x, prepare(weight), bias, **attrs), fc(x, weight, bias, **attrs)
    torch.testing.assert_close(actual, exact, rtol=8e-3, atol=1e-2, equal_nan=True)
    assert bfloat16_fc(x[:0], prepare(weight), bias, **attrs).shape == (0, 7, 70)


def served(folder):
    out = layers.fc(fluid.data("x", [None, 40]), 30, param_attr="w", bias_attr=False)
    fluid.io.save_inference_model(str(folder), ["x"], [out], start())
    config = fluid.core.AnalysisConfig(str(folder))
    config.enable_mkldnn_bfloat16()
    return config


@fast
@pytest.mark.parametrize(("types", "rounds"), [([], True), (["mul"], True), (["conv2d"], False)])
def test_a_predictor_rounds_the_operators_that_are_asked_for(tmp_path, types, rounds):
    config, x = served(tmp_path), Draw(0).tensor(5, 40).numpy()
    config.set_bfloat16_op(set(types))
    predictor = fluid.core.create_paddle_predictor(config)
    actual = predictor.run([fluid.core.PaddleTensor(x)])[0].as_ndarray()
    np.testing.assert_allclose(actual, rounded(x) @ rounded(stored("w")), atol=2e-2)
    assert (np.abs(actual - x @ stored("w")).max() > 1e-4) == rounds


def regression(**options):
    hidden = layers.fc(fluid.data("x", [None, 40]), 30, act="tanh")
    loss = layers.mean(layers.square(layers.fc(hidden, 1, name="head") - 1))
    optimizer = fluid.optimizer.SGD(0.05)
    fluid.contrib.mixed_precision.decorate(optimizer, use_bf16=True, **options).minimize(loss)
    return loss


@fast
def test_training_rounds_what_the_lists_allow():
    lists = fluid.contrib.mixed_precision.AutoMixedPrecisionLists(
        custom_black_varnames=["head.w_0"]
    )
    loss, x = regression(amp_lists=lists), Draw(0).tensor(16, 40).numpy()
    types = planned_types([loss], ["x"], without=["expand_vjps", "make_command_buffers"])
    assert (types.count("bfloat16_fc"), types.count("fc")) == (1, 1)
    start()
    losses = [run(loss, x=x)[0] for _ in range(60)]
    assert losses[-1] < losses[0] / 20


@fast
def test_onednn_takes_gradients_over_padded_rows(monkeypatch):
    monkeypatch.setattr(bfloat16, "is_native", lambda: False)
    draw = Draw(0)
    x, weight = draw.tensor(77, 45).requires_grad_(), draw.tensor(45, 70).requires_grad_()
    grad = draw.tensor(77, 70)
    actual = torch.autograd.grad(bfloat16_fc(x, weight, None), [x, weight], grad)
    expected = rounded(grad) @ rounded(weight).T, rounded(x).T @ rounded(grad)
    torch.testing.assert_close(actual, expected, rtol=4e-3, atol=1e-4, check_dtype=False)


@fast
@pytest.mark.parametrize("name", ["expand_vjps", "make_command_buffers"])
@pytest.mark.parametrize("onednn", [False, True])
def test_every_way_to_train_rounds_alike(monkeypatch, name, onednn):
    if onednn:
        monkeypatch.setattr(bfloat16, "is_native", lambda: False)
    feed = {"x": Draw(0).tensor(77, 40).numpy()}
    assert_pass_changes_nothing(name, [regression()], feed, atol=1e-4)


def test_a_processor_without_bfloat16_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    with pytest.raises(Unsupported, match="AVX512-BF16"):
        fluid.core.create_paddle_predictor(served(tmp_path))
    loss = regression()
    start()
    with pytest.raises(Unsupported, match="AVX512-BF16"):
        run(loss, x=np.ones((2, 40), "float32"))
