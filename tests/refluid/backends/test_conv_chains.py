import math

import pytest
import torch

from kernel_oracle import Draw
from refluid.backends.cpu import conv_chains, direct, separable
from refluid.core.dispatch import reference_mode
from refluid.ops.state.storage import prepack
from refluid.ops.vision.conv_chain import Activation, ConvLayer, conv_chain

ACTIVATIONS = [
    None,
    *map(Activation, ["relu", "sigmoid", "tanh", "mish"]),
    Activation("relu6", (("threshold", 0.7),)),
    Activation("clip", (("min", -0.3), ("max", 0.4))),
    Activation("brelu", (("t_min", 0.1), ("t_max", 0.4))),
    Activation("leaky_relu", (("alpha", 0.1),)),
    Activation("prelu"),
    Activation("swish", (("beta", 1.5),)),
    Activation("hard_sigmoid", (("slope", 0.6), ("offset", 0.4))),
    Activation("hard_swish", (("threshold", 2.0), ("scale", 3.0), ("offset", 1.0))),
]
POINTWISE = ConvLayer((1, 1), (0, 0), "EXPLICIT", (1, 1), 1)
PADDED = POINTWISE._replace(paddings=(1, 1))


@pytest.fixture(autouse=True, params=[1, 3])
def _threads(request, monkeypatch):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    monkeypatch.setattr("refluid.backends.cpu.jit.launch._WORK_PER_THREAD", 1)
    yield
    torch.set_num_threads(before)


def native_and_reference(x, residual, filters, biases, slopes, **attrs):
    attrs = {"data_format": "NCHW", "residual_last": False} | attrs
    packed = list(map(prepack, filters))
    found = conv_chains._conv_chain(x, residual, None, packed, biases, slopes, **attrs)
    assert found is not NotImplemented
    with reference_mode():
        return found, conv_chain(x, residual, None, filters, biases, slopes, **attrs)


def check(draw, x, layers, shapes):
    filters = [draw.tensor(*shape, scale=math.prod(shape[1:]) ** -0.5) for shape in shapes]
    layers = [layer._replace(activation=draw.choice(*ACTIVATIONS)) for layer in layers]
    counts = [s[1] * each.groups if each.transposed else s[0] for each, s in zip(layers, shapes)]
    biases = [draw.maybe(count) for count in counts]
    slopes = [draw.tensor(draw.choice(1, count)) for count in counts]
    layout = draw.choice("NCHW", "NCHW", "NHWC")
    x = draw.choice(x, x.contiguous(memory_format=torch.channels_last))
    x = x if layout == "NCHW" else x.movedim(1, -1)
    attrs = {"layers": layers, "data_format": layout, "residual_last": draw.choice(False, True)}
    with reference_mode():
        residual = draw.maybe(*conv_chain(x, None, None, filters, biases, slopes, **attrs).shape)
    results = native_and_reference(x, residual, filters, biases, slopes, **attrs)
    torch.testing.assert_close(*results, rtol=1e-4, atol=3e-5)


def pair(draw, *options):
    return draw.choice(*options), draw.choice(*options)


def any_layer(draw, groups):
    paddings = *pair(draw, 0, 1, 4), *pair(draw, 0, 1, 2)
    algorithm = draw.choice("EXPLICIT", "EXPLICIT", "SAME")
    return ConvLayer(pair(draw, 1, 1, 2, 3), paddings, algorithm, pair(draw, 1, 1, 2), groups)


@pytest.mark.parametrize("seed", range(40))
def test_any_convolution_matches_its_reference(seed):
    draw = Draw(seed)
    groups, inputs = draw.choice(1, 1, 1, 3), draw.choice(1, 3, 16, 21, 300)
    x = draw.tensor(draw.choice(1, 3), inputs * groups, *pair(draw, 9, 12, 23))
    shape = groups * draw.choice(9, 16, 24, 40, 64, 100), inputs, *pair(draw, 1, 2, 3, 5)
    check(draw, x, [any_layer(draw, groups)], [shape])


@pytest.mark.parametrize("outputs", [1, 3, 8, 9, 16, 17, 24])
@pytest.mark.parametrize("seed", range(5))
def test_few_outputs_from_pairs_of_inputs_match_their_reference(seed, outputs):
    draw = Draw(10 * outputs + seed)
    x = draw.tensor(draw.choice(1, 3), draw.choice(2, 6, 32, 300), *pair(draw, 9, 12, 23))
    check(draw, x, [any_layer(draw, 1)], [(outputs, x.shape[1], *pair(draw, 1, 2, 3))])


@pytest.mark.parametrize("seed", range(25))
def test_three_by_three_filters_match_their_reference(seed):
    draw = Draw(seed)
    x = draw.tensor(draw.choice(1, 2), draw.choice(16, 19, 70), *pair(draw, 8, 11, 21))
    layer = PADDED._replace(paddings=pair(draw, 0, 1, 3))
    check(draw, x, [layer], [(draw.choice(16, 21, 48, 150), x.shape[1], 3, 3)])


@pytest.mark.parametrize("seed", range(25))
def test_a_transposed_convolution_matches_its_reference(seed):
    draw = Draw(seed)
    groups, inputs, outputs = draw.choice((1, 5, 3), (1, 20, 70), (2, 4, 9), (19, 1, 1))
    x = draw.tensor(draw.choice(1, 2), inputs * groups, *pair(draw, 2, 5, 8))
    paddings = *pair(draw, 0, 1), 1, draw.choice(-1, 0, 1)
    layer = ConvLayer(pair(draw, 1, 2, 3), paddings, "EXPLICIT", (1, 1), groups, ())
    check(draw, x, [layer], [(inputs * groups, outputs, *pair(draw, 3, 4))])


@pytest.mark.parametrize("seed", range(40))
def test_a_separable_block_matches_its_reference(seed, monkeypatch):
    draw = Draw(seed)
    monkeypatch.setattr(separable, "_FEWEST_ROWS", draw.choice(1, 1, 10**6))
    monkeypatch.setattr(separable, "_BAND", draw.choice(1, 5000))
    wide = draw.choice(5, 32, 72, 200)
    layers = [POINTWISE, any_layer(draw, wide), POINTWISE]
    shapes = [(wide, 24, 1, 1), (wide, 1, *pair(draw, 1, 3, 5)), (20, wide, 1, 1)]
    part = slice(*draw.choice((0, 3), (0, 3), (0, 2), (1, 3), (1, 2)))
    x = draw.tensor(draw.choice(1, 2), wide if part.start else 24, *pair(draw, 9, 26, 50))
    check(draw, x, layers[part], shapes[part])


@pytest.mark.parametrize("seed", range(60))
def test_depthwise_filters_that_slide_match_their_reference(seed, monkeypatch):
    draw = Draw(seed)
    monkeypatch.setattr(separable, "_FEWEST_ROWS", draw.choice(1, 10**6))
    monkeypatch.setattr(direct, "_SLID_AT_ONCE", draw.choice(1, 5000))
    wide, sizes = draw.choice(5, 32, 72, 200), pair(draw, 3, 4, 7, 26)
    paddings = *pair(draw, 0, 1, 4), draw.choice(0, 1), draw.choice(0, 1, 2, 5)
    layer = ConvLayer((draw.choice(1, 2, 3), draw.choice(1, 2)), paddings, "EXPLICIT", (1, 1), wide)
    count, shapes = draw.choice(1, 2), [(wide, 1, 3, 3), (20, wide, 1, 1)]
    x = draw.tensor(draw.choice(1, 3), wide, *sizes)
    check(draw, x, [layer, POINTWISE][:count], shapes[:count])


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("inputs", "groups"), [(3, 1), (32, 1), (1, 32)])
def test_a_pixel_that_is_not_finite_reaches_only_its_windows(value, activation, inputs, groups):
    draw = Draw(0)
    x, weight = draw.tensor(2, inputs * groups, 9, 10), draw.tensor(32, inputs, 3, 3, scale=0.1)
    x[1, 1, 4, 9] = value
    layers = [PADDED._replace(groups=groups, activation=activation)]
    results = native_and_reference(x, None, [weight], [None], [draw.tensor(32)], layers=layers)
    torch.testing.assert_close(*results, rtol=1e-4, atol=3e-5, equal_nan=True)


def test_what_the_routines_cannot_take_is_left_to_the_reference():
    def run(x, residual=None, bias=None):
        filters = [prepack(torch.ones(4, 2, 1, 1))]
        attrs = {"layers": [POINTWISE], "data_format": "NCHW"}
        return conv_chain(x, residual, None, filters, [bias], [None], **attrs)

    assert run(torch.ones(0, 2, 3, 3)).shape == (0, 4, 3, 3)
    assert run(torch.ones(1, 2, 3, 3), torch.ones(5, 4, 1, 1)).tolist() == [[[[3] * 3] * 3] * 4] * 5
    assert run(torch.ones(1, 2, 1, 1), bias=torch.arange(8.0)[::2]).flatten().tolist() == [
        2,
        4,
        6,
        8,
    ]
    with pytest.raises(RuntimeError, match="channels"):
        run(torch.ones(1, 3, 3, 3))
