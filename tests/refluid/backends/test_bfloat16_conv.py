import math

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from kernel_oracle import Draw
from paddle.fluid import layers
from refluid.backends.cpu import bfloat16
from refluid.ops.state.storage import prepack
from refluid.ops.vision.conv_chain import ConvLayer, conv_chain
from running import planned_types, run, start

pytestmark = pytest.mark.skipif(
    not torch.cpu.get_capabilities().get("avx512_bf16"), reason="needs AVX512-BF16"
)


@pytest.mark.skipif(not bfloat16.is_native(), reason="needs AVX512-BF16 without AMX")
@pytest.mark.parametrize("seed", range(20))
def test_the_native_kernel_rounds_only_the_factors(seed):
    draw = Draw(seed)
    size, stride, padding = draw.choice((1, 1, 0), (1, 1, 0), (1, 2, 0), (1, 1, 1), (3, 2, 1))
    x = draw.tensor(draw.choice(1, 3), draw.choice(16, 34, 200), draw.choice(3, 20), 17)
    weight = draw.tensor(draw.choice(7, 48, 130), x.shape[1], size, size, scale=0.1)
    layer = ConvLayer((stride,) * 2, (padding,) * 2, "EXPLICIT", (1, 1), 1, may_round=True)
    bias, attrs = draw.tensor(len(weight)), {"layers": [layer], "data_format": "NCHW"}
    actual = conv_chain(x, None, None, [prepack(weight)], [bias], [None], **attrs)
    factors = (each.bfloat16().float() for each in (x, weight))
    expected = torch.conv2d(*factors, bias, stride, padding)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


def network():
    def conv(x, size, act=None, **options):
        bias = fluid.initializer.Uniform()
        return layers.conv2d(x, 32, size, padding=size // 2, bias_attr=bias, act=act, **options)

    fluid.default_startup_program().random_seed = 1
    x = conv(fluid.data("x", [None, 16, 9, 9]), 1, "relu")
    x = layers.relu(x + conv(conv(x, 3, "relu6"), 1))
    return conv(x + conv(x, 1, "leaky_relu"), 3, stride=2)


@pytest.mark.parametrize("onednn", [False, True])
def test_a_predictor_is_near_float32_and_keeps_nan_in_its_image(monkeypatch, tmp_path, onednn):
    if onednn:
        monkeypatch.setattr(bfloat16, "is_native", lambda: False)
    out, x = network(), Draw(0).tensor(3, 16, 9, 9).numpy()
    x[1, 0, 0, 0] = math.nan
    fluid.io.save_inference_model(str(tmp_path), ["x"], [out], start())
    config = fluid.core.AnalysisConfig(str(tmp_path))
    config.enable_mkldnn_bfloat16()
    predictor, exact = fluid.core.create_paddle_predictor(config), run(out, x=x)
    actual = predictor.run([fluid.core.PaddleTensor(x)])[0].as_ndarray()
    assert actual.dtype == "float32"
    np.testing.assert_allclose(actual, exact, atol=0.015 * np.nanmax(np.abs(exact)))
    assert np.nanmax(np.abs(actual - exact)) > 1e-3


def test_training_follows_float32():
    loss, x = layers.mean(layers.square(network())), Draw(0).tensor(4, 16, 9, 9).numpy()
    plain = fluid.default_main_program().clone()
    with fluid.program_guard(plain):
        fluid.optimizer.SGD(1e-3).minimize(plain.global_block().var(loss.name))
    optimizer = fluid.contrib.mixed_precision.decorate(fluid.optimizer.SGD(1e-3), use_bf16=True)
    optimizer.minimize(loss)
    assert planned_types([loss], ["x"]).count("bfloat16_conv2d") == 5
    losses = []
    for program in plain, fluid.default_main_program():
        start()
        losses.append([run(loss, program, x=x)[0] for _ in range(5)])
    assert losses[0][-1] < 0.8 * losses[0][0]
    np.testing.assert_allclose(*losses, rtol=2e-2)
