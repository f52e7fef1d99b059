import math

import pytest
import torch

from kernel_oracle import Draw, assert_matches_reference, assert_reference_gradients
from refluid.backends.cpu import normalization, training_conv
from refluid.core.dispatch import reference_mode
from refluid.ops.state.storage import prepack
from refluid.ops.vision.epilogue import IDENTITY, Epilogue
from refluid.ops.vision.fused import ConvParams, batch_norm_train, convolve, to_channels_last

EPILOGUES = [IDENTITY, Epilogue(0.0), Epilogue(0.2), Epilogue(0.0, 1.5)]
PADDED = ConvParams((1, 1), (1, 1), (1, 1), 1)


def assert_convolves_like_reference(draw, x, weight, params):
    shape = convolve(x, weight, None, None, params=params).shape
    bias, epilogue = draw.maybe(len(weight)), draw.choice(*EPILOGUES)
    residual = draw.choice(None, draw.tensor(*shape), draw.tensor(*shape[:2], 1, 1))

    def run(x, weight, bias, residual):
        return [convolve(x, prepack(weight), bias, residual, params=params, epilogue=epilogue)]

    assert_matches_reference(draw, run, x, weight, bias, residual)


@pytest.mark.parametrize("seed", range(25))
def test_three_by_three_filters_match_their_reference(seed, monkeypatch):
    draw = Draw(seed)
    monkeypatch.setattr(training_conv, "_WINOGRAD_TILES", 1)
    monkeypatch.setattr(training_conv, "_WINOGRAD_CHANNELS", 8)
    inputs, outputs = draw.choice(8, 16, 19, 70), draw.choice(8, 21, 32, 80)
    x = draw.tensor(draw.choice(1, 2, 5), inputs, draw.choice(3, 8, 13), draw.choice(7, 10, 17))
    params = PADDED._replace(padding=(draw.choice(0, 1, 3), draw.choice(0, 1, 2)))
    assert_convolves_like_reference(draw, x, draw.tensor(outputs, inputs, 3, 3, scale=0.1), params)


@pytest.mark.parametrize("seed", range(25))
def test_other_filters_match_their_reference(seed):
    draw = Draw(seed)
    groups, inputs = draw.choice(1, 1, 2, 16), draw.choice(1, 3, 8)
    window, *rest = (tuple(draw.choice(1, 2, 3) for _ in range(2)) for _ in range(4))
    x = draw.tensor(draw.choice(1, 3), inputs * groups, draw.choice(5, 9), draw.choice(5, 12))
    weight = draw.tensor(groups * draw.choice(1, 10), inputs, *window, scale=0.3)
    assert_convolves_like_reference(draw, x, weight, ConvParams(*rest, groups))


def test_packed_filters_serve_any_image_size():
    draw = Draw(0)
    weight = draw.tensor(32, 32, 3, 3, scale=0.05)
    packed = prepack(weight)
    for count, size in (1, 1), (2, 9), (0, 5), (1, 4), (1, 30):
        x = draw.tensor(count, 32, size, size)
        expected = torch.conv2d(x, weight, padding=1)
        torch.testing.assert_close(convolve(x, packed, None, None, params=PADDED), expected)


def test_a_blank_region_passes_no_gradient_through_a_relu():
    draw = Draw(0)
    x, bias = draw.tensor(16, 32, 16, 16), torch.zeros(32, requires_grad=True)
    x[..., 5:] = 0
    out = convolve(x, draw.tensor(32, 32, 3, 3), bias, None, params=PADDED, epilogue=Epilogue(0.0))
    assert not torch.autograd.grad(out[..., 6:].sum(), bias)[0].any()


@pytest.mark.parametrize("value", [1.0, 1e30, math.inf, math.nan])
@pytest.mark.parametrize("place", [(0, 0), (3, 4), (4, 3), (5, 5), (8, 9)])
def test_a_pixel_reaches_only_its_own_windows(value, place, monkeypatch):
    monkeypatch.setattr(training_conv, "_WINOGRAD_TILES", 1)
    weight, x = Draw(0).tensor(32, 32, 3, 3).abs() + 1, torch.zeros(1, 32, 9, 10)
    x[0, 1, *place] = value

    def results():
        leaves = x.clone().requires_grad_(), weight.clone().requires_grad_()
        out = convolve(*leaves, None, None, params=PADDED)
        packed = convolve(x, prepack(weight), None, None, params=PADDED)
        return packed, out, *torch.autograd.grad(out, leaves, x.clamp(max=1e8))

    with reference_mode():
        expected = results()
    torch.testing.assert_close(results(), expected, rtol=1e-5, atol=0, equal_nan=True)


def test_filters_for_other_channels_are_refused():
    with pytest.raises(RuntimeError, match="channels"):
        convolve(
            torch.ones(1, 9, 8, 8), prepack(torch.ones(16, 16, 3, 3)), None, None, params=PADDED
        )


@pytest.fixture
def _native_batch_norm(monkeypatch):
    monkeypatch.setattr(normalization, "_SMALLEST", 0)


@pytest.mark.usefixtures("_native_batch_norm")
@pytest.mark.parametrize("seed", range(25))
def test_batch_norm_matches_its_reference(seed):
    draw = Draw(seed)
    channels, epilogue = draw.choice(8, 16, 21, 70), draw.choice(*EPILOGUES)
    shape = draw.choice(1, 2, 7), channels, draw.choice(1, 5, 11), draw.choice(4, 9)
    mean, variance = draw.tensor(channels), draw.tensor(channels).abs()
    statistics = []

    def normalize(x, scale, bias, residual):
        running = mean.to(x.dtype), variance.to(x.dtype)
        x = to_channels_last(x)
        y, *moved = batch_norm_train(
            x, residual, scale, bias, *running, momentum=0.8, epsilon=1e-3, epilogue=epilogue
        )
        statistics.append(torch.stack(moved).float())
        return [y]

    vectors = draw.tensor(channels), draw.tensor(channels)
    assert_matches_reference(draw, normalize, draw.tensor(*shape), *vectors, draw.maybe(*shape))
    torch.testing.assert_close(statistics[1], statistics[0])


@pytest.mark.usefixtures("_native_batch_norm")
def test_the_slope_that_is_found_again_agrees_with_the_output_at_the_kink():
    draw = Draw(0)
    x, scale, ones = to_channels_last(draw.tensor(2, 70, 3, 3)), draw.tensor(70), torch.ones(70)

    def normalize(x, residual, bias, epilogue):
        attrs = {"momentum": 0.9, "epsilon": 1e-5, "epilogue": epilogue}
        return batch_norm_train(x, residual, scale, bias, ones, ones, **attrs)[0]

    # Only rounding decides on which side the first pixel falls.
    bias = -normalize(x, None, 0 * ones, IDENTITY)[0, :, 0, 0]
    leaves, grad = (x.requires_grad_(), bias.requires_grad_()), draw.tensor(*x.shape)
    from_input, from_output = (
        torch.autograd.grad(normalize(x, residual, bias, Epilogue(0.0)), leaves, grad)
        for residual in (None, torch.zeros_like(x))
    )
    torch.testing.assert_close(from_input, from_output)


def test_a_large_offset_does_not_spoil_the_variance():
    x = to_channels_last(Draw(0).tensor(8, 16, 32, 32) + 1000)
    ones = torch.ones(16)
    _, _, variance = batch_norm_train(x, None, ones, ones, ones, ones, momentum=0.0, epsilon=1e-5)
    expected = x.double().var((0, 2, 3), correction=0)
    torch.testing.assert_close(variance.double(), expected, rtol=1e-4, atol=0)


def test_the_references_have_second_derivatives():
    draw = Draw(0)

    def block(x, weight, scale, bias):
        running = torch.zeros_like(bias), torch.ones_like(bias)
        y = convolve(x, weight, bias, x, params=PADDED, epilogue=Epilogue(0.2))
        return batch_norm_train(
            y, x, scale, bias, *running, momentum=0.9, epsilon=1e-5, epilogue=Epilogue(0.0)
        )[0]

    shapes = (2, 2, 3, 3), (2, 2, 3, 3), (2,), (2,)
    assert_reference_gradients(block, *(draw.tensor(*shape) for shape in shapes))
