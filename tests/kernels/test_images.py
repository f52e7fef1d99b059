import math

import pytest
import torch

from kernels.oracle import Draw, assert_matches_twin, assert_twin_gradients
from refluid import kernels
from refluid.core.dispatch import reference_mode
from refluid.kernels import IDENTITY, ConvParams, Epilogue, PackedFilter, convolution, normalization

RECTIFIERS = [IDENTITY, Epilogue(0.0), Epilogue(0.2), Epilogue(0.0, 1.5)]
PADDED = ConvParams((1, 1), (1, 1), (1, 1), 1)


def assert_convolves_like_twin(draw, x, weight, placement):
    shape = kernels.convolve(x, weight, placement).shape
    bias, epilogue = draw.maybe(len(weight)), draw.choice(*RECTIFIERS)
    residual = draw.choice(None, draw.tensor(*shape), draw.tensor(*shape[:2], 1, 1))

    def convolve(x, weight, bias, residual):
        return [kernels.convolve(x, PackedFilter(weight), placement, bias, residual, epilogue)]

    assert_matches_twin(draw, convolve, x, weight, bias, residual)


@pytest.mark.parametrize("seed", range(25))
def test_three_by_three_filters_match_their_twin(seed, monkeypatch):
    draw = Draw(seed)
    monkeypatch.setattr(convolution, "_FEWEST_TILES_UNPACKED", 1)
    monkeypatch.setattr(convolution, "_FEWEST_CHANNELS", 8)
    inputs, outputs = draw.choice(8, 16, 19, 70), draw.choice(8, 21, 32, 80)
    x = draw.tensor(draw.choice(1, 2, 5), inputs, draw.choice(3, 8, 13), draw.choice(7, 10, 17))
    placement = PADDED._replace(padding=(draw.choice(0, 1, 3), draw.choice(0, 1, 2)))
    assert_convolves_like_twin(draw, x, draw.tensor(outputs, inputs, 3, 3, scale=0.1), placement)


@pytest.mark.parametrize("seed", range(25))
def test_other_filters_match_their_twin(seed):
    draw = Draw(seed)
    groups, inputs = draw.choice(1, 1, 2, 16), draw.choice(1, 3, 8)
    window, *rest = (tuple(draw.choice(1, 2, 3) for _ in range(2)) for _ in range(4))
    x = draw.tensor(draw.choice(1, 3), inputs * groups, draw.choice(5, 9), draw.choice(5, 12))
    weight = draw.tensor(groups * draw.choice(1, 10), inputs, *window, scale=0.3)
    assert_convolves_like_twin(draw, x, weight, ConvParams(*rest, groups))


def test_packed_filters_serve_any_image_size():
    draw = Draw(0)
    weight = draw.tensor(32, 32, 3, 3, scale=0.05)
    packed = PackedFilter(weight)
    for count, size in (1, 1), (2, 9), (0, 5), (1, 4), (1, 30):
        x = draw.tensor(count, 32, size, size)
        expected = torch.conv2d(x, weight, padding=1)
        torch.testing.assert_close(kernels.convolve(x, packed, PADDED), expected)


def test_a_blank_region_passes_no_gradient_through_a_relu():
    draw = Draw(0)
    x, bias = draw.tensor(16, 32, 16, 16), torch.zeros(32, requires_grad=True)
    x[..., 5:] = 0
    out = kernels.convolve(x, draw.tensor(32, 32, 3, 3), PADDED, bias, None, Epilogue(0.0))
    assert not torch.autograd.grad(out[..., 6:].sum(), bias)[0].any()


@pytest.mark.parametrize("value", [1.0, 1e30, math.inf, math.nan])
@pytest.mark.parametrize("place", [(0, 0), (3, 4), (4, 3), (5, 5), (8, 9)])
def test_a_pixel_reaches_only_its_own_windows(value, place, monkeypatch):
    monkeypatch.setattr(convolution, "_FEWEST_TILES_UNPACKED", 1)
    weight, x = Draw(0).tensor(32, 32, 3, 3).abs() + 1, torch.zeros(1, 32, 9, 10)
    x[0, 1, *place] = value

    def results():
        leaves = x.clone().requires_grad_(), weight.clone().requires_grad_()
        out = kernels.convolve(*leaves, PADDED)
        packed = kernels.convolve(x, PackedFilter(weight), PADDED)
        return packed, out, *torch.autograd.grad(out, leaves, x.clamp(max=1e8))

    with reference_mode():
        expected = results()
    torch.testing.assert_close(results(), expected, rtol=1e-5, atol=0, equal_nan=True)


def test_filters_for_other_channels_are_refused():
    with pytest.raises(RuntimeError, match="channels"):
        kernels.convolve(torch.ones(1, 9, 8, 8), PackedFilter(torch.ones(16, 16, 3, 3)), PADDED)


@pytest.fixture
def _native_batch_norm(monkeypatch):
    monkeypatch.setattr(normalization, "_SMALLEST", 0)


@pytest.mark.usefixtures("_native_batch_norm")
@pytest.mark.parametrize("seed", range(25))
def test_batch_norm_matches_its_twin(seed):
    draw = Draw(seed)
    channels, epilogue = draw.choice(8, 16, 21, 70), draw.choice(*RECTIFIERS)
    shape = draw.choice(1, 2, 7), channels, draw.choice(1, 5, 11), draw.choice(4, 9)
    mean, variance = draw.tensor(channels), draw.tensor(channels).abs()
    statistics = []

    def normalise(x, scale, bias, residual):
        running = mean.to(x.dtype), variance.to(x.dtype)
        x = kernels.channels_last(x)
        y, *moved = kernels.batch_norm(x, scale, bias, *running, 0.8, 1e-3, residual, epilogue)
        statistics.append(torch.stack(moved).float())
        return [y]

    vectors = draw.tensor(channels), draw.tensor(channels)
    assert_matches_twin(draw, normalise, draw.tensor(*shape), *vectors, draw.maybe(*shape))
    torch.testing.assert_close(statistics[1], statistics[0])


def test_a_large_offset_does_not_spoil_the_variance():
    x = kernels.channels_last(Draw(0).tensor(8, 16, 32, 32) + 1000)
    ones = torch.ones(16)
    _, _, variance = kernels.batch_norm(x, ones, ones, ones, ones, 0.0, 1e-5)
    expected = x.double().var((0, 2, 3), correction=0)
    torch.testing.assert_close(variance.double(), expected, rtol=1e-4, atol=0)


def test_the_twins_have_second_derivatives():
    draw = Draw(0)

    def block(x, weight, scale, bias):
        running = torch.zeros_like(bias), torch.ones_like(bias)
        y = kernels.convolve(x, weight, PADDED, bias, x, Epilogue(0.2))
        return kernels.batch_norm(y, scale, bias, *running, 0.9, 1e-5, x, Epilogue(0.0))[0]

    shapes = (2, 2, 3, 3), (2, 2, 3, 3), (2,), (2,)
    assert_twin_gradients(block, *(draw.tensor(*shape) for shape in shapes))
