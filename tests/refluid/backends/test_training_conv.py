import math

import pytest
import torch

from kernel_oracle import Draw, assert_matches_reference
from refluid.core.dispatch import reference_mode
from refluid.ops.vision.fused import ConvParams, convolve


def assert_native_matches_reference(draw, window, params):
    inputs, outputs = (
        draw.choice(3 + 5 * (params.groups > 1), 19, 64, 83),
        draw.choice(9, 16, 70, 130),
    )
    if params.groups > 1:
        params, outputs = params._replace(groups=inputs), inputs
    x = draw.tensor(draw.choice(1, 3), inputs, draw.choice(9, 10, 15), draw.choice(9, 12, 17))
    weight, nodes = draw.tensor(outputs, inputs // params.groups, *window, scale=0.1), []

    def run(x, weight, bias):
        out = convolve(x, weight, bias, None, params=params)
        nodes.append(out.grad_fn and out.grad_fn.name())
        return [out]

    assert_matches_reference(draw, run, x, weight, draw.maybe(outputs))
    assert "ConvolutionBackward" in nodes


@pytest.mark.parametrize("seed", range(20))
def test_filters_of_one_pixel(seed):
    draw = Draw(seed)
    strides = draw.choice((1, 1), (1, 1), (2, 2), (1, 3))
    assert_native_matches_reference(draw, (1, 1), ConvParams((0, 0), strides, (1, 1), 1))


@pytest.mark.parametrize("groups", [1, 2], ids=["dense", "depthwise"])
@pytest.mark.parametrize("seed", range(30))
def test_windows(seed, groups):
    draw = Draw(seed)
    window = draw.choice((3, 3), (3, 3), (5, 5), (1, 4), (4, 2), (1, 1))
    padding = draw.choice(0, 1, 5), draw.choice(0, 1, 2)
    strides = [draw.choice(1, 1, 2, 3) for _ in window]
    dilations = (1, 1) if max(strides) > 1 else (draw.choice(1, 2), draw.choice(1, 2))
    assert_native_matches_reference(draw, window, ConvParams(padding, strides, dilations, groups))


@pytest.mark.parametrize("poisoned", ["x", "filters", "grad"])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("window", "groups"), [(1, 1), (3, 1), (3, 19)])
def test_a_nan_reaches_only_what_depends_on_it(window, groups, stride, poisoned):
    draw, params = Draw(0), ConvParams((0, 0), (stride, stride), (1, 1), groups)
    size = (10 - window) // stride + 1
    given = {
        "x": draw.tensor(2, 19, 10, 10),
        "filters": draw.tensor(19, 19 // groups, window, window),
        "grad": draw.tensor(2, 19, size, size),
    }
    given[poisoned][1, -1, 0, 0] = math.nan

    def results(dtype):
        x, filters, grad = (each.to(dtype).requires_grad_() for each in given.values())
        out = convolve(x, filters, None, None, params=params)
        return [each.float() for each in (out, *torch.autograd.grad(out, (x, filters), grad))]

    with reference_mode():
        expected = results(torch.float64)
    torch.testing.assert_close(results(torch.float32), expected, rtol=0, atol=1e-4, equal_nan=True)
