"""The gradients of image operators, natively and from their references in float64."""

import math

import pytest
import torch

from kernel_oracle import Draw
from refluid.backends.cpu import filter_gradient, training_conv
from refluid.core.dispatch import reference_mode
from refluid.ops.vision.conv_chain import ConvLayer
from refluid.ops.vision.layouts import in_layout
from refluid.ops.vision.trained import (
    PoolLayer,
    conv2d_filter_grad,
    conv2d_input_grad,
    pool2d_backward,
    trained_pool2d,
)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(training_conv, "_WINOGRAD_TILES", 1)
    monkeypatch.setattr(filter_gradient, "_BLOCK", 64)
    monkeypatch.setattr(filter_gradient, "_PIXELS_AT_ONCE", 50)


def assert_native(op, *tensors, refused=False, **attrs):
    with reference_mode():
        expected = op(*(None if each is None else each.double() for each in tensors), **attrs)
    assert (op.kernels[0].run(tensors, attrs) is NotImplemented) == refused
    scale = max(1, expected.nan_to_num(0, 0, 0).abs().max().item())
    got = op(*tensors, **attrs).double()
    torch.testing.assert_close(got, expected, rtol=0, atol=2e-5 * scale, equal_nan=True)


def assert_both_gradients(draw, layer, window, inputs, outputs):
    layout, sizes = draw.choice("NCHW", "NHWC"), (draw.choice(9, 10, 15), draw.choice(9, 12, 17))
    x = draw.tensor(draw.choice(1, 3), inputs, *sizes)
    grad = draw.tensor(len(x), outputs, *layer.windows(sizes, window).output)
    x, grad, addend = (draw.layout(in_layout(each, layout)) for each in (x, grad, x.cos()))
    weight = draw.layout(draw.tensor(outputs, inputs // layer.groups, *window))
    attrs = {"layer": layer, "data_format": layout}
    assert_native(conv2d_filter_grad, grad, x, weight, **attrs)
    assert_native(conv2d_input_grad, grad, x, weight, draw.choice(None, addend), **attrs)


@pytest.mark.parametrize("seed", range(80))
def test_any_windows(seed):
    draw = Draw(seed)
    window = draw.choice((3, 3), (1, 1), (1, 1), (5, 5), (1, 4), (4, 2))
    strides = draw.choice((1, 1), (1, 1), (2, 2), (1, 3), (3, 2))
    dilations = (1, 1) if max(strides) > 1 else (draw.choice(1, 2), draw.choice(1, 2))
    paddings = draw.choice((0, 0), (0, 0), (1, 1), (5, 2), (0, 1, 2, 0), (0, 3, 0, 3))
    algorithm = draw.choice("EXPLICIT", "EXPLICIT", "SAME")
    inputs, outputs = draw.choice(1, 3, 19, 64, 83), draw.choice(1, 9, 16, 40, 130)
    groups = draw.choice(1, 1, 1, inputs)
    layer = ConvLayer(strides, paddings, algorithm, dilations, groups)
    assert_both_gradients(draw, layer, window, inputs, outputs if groups == 1 else inputs)


@pytest.mark.parametrize("seed", range(16))
def test_winograd(seed):
    draw = Draw(seed)
    layer = ConvLayer((1, 1), draw.choice((0, 0), (1, 1), (3, 0, 1, 2)), "EXPLICIT", (1, 1), 1)
    assert_both_gradients(draw, layer, (3, 3), draw.choice(16, 35, 83), draw.choice(16, 21, 130))


@pytest.mark.parametrize("value", [math.inf, math.nan])
@pytest.mark.parametrize("stride", [1, 2])
def test_an_infinity_in_a_corner_reaches_one_tap(stride, value):
    draw, layer = Draw(0), ConvLayer((stride, stride), (0, 0), "EXPLICIT", (1, 1), 1)
    x, weight = draw.tensor(2, 16, 10, 10), draw.tensor(16, 16, 3, 3)
    grad = draw.tensor(2, 16, *layer.windows((10, 10), (3, 3)).output)
    x[1, 2, 0, 0] = weight[3, 4, 0, 0] = value
    attrs = {"layer": layer, "data_format": "NCHW"}
    assert (~conv2d_filter_grad(grad, x, weight, **attrs).isfinite()).sum() == 16
    assert_native(conv2d_filter_grad, grad, x, weight, refused=True, **attrs)
    assert_native(conv2d_input_grad, grad, x, weight, None, refused=True, **attrs)


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("seed", range(40))
def test_pooling_with_ties_and_extremes(seed, kind):
    draw = Draw(seed)
    layer = PoolLayer(
        kind,
        ksize=draw.choice((2, 2), (3, 3), (1, 4), (5, 2)),
        global_pooling=seed % 8 == 0,
        adaptive=seed % 8 == 1,
        strides=draw.choice((1, 1), (2, 2), (3, 1), (4, 3)),
        paddings=draw.choice((0, 0), (1, 1), (2, 3), (0, 1, 1, 0)),
        padding_algorithm=draw.choice("EXPLICIT", "EXPLICIT", "SAME"),
        ceil_mode=draw.flag(),
        exclusive=draw.flag(),
        data_format=draw.choice("NCHW", "NHWC"),
    )
    x = draw.tensor(draw.choice(1, 2, 4), draw.choice(3, 16, 70), 9, draw.choice(6, 11)).round()
    x[:, 0], x[:, 1], x[:, 2, ::3, ::2] = -math.inf, torch.finfo(x.dtype).min, math.nan
    x = draw.layout(in_layout(x, layer.data_format))
    grad = draw.tensor(*trained_pool2d(x, layer=layer).shape)
    assert_native(pool2d_backward, grad, x, layer=layer)
