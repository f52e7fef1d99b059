import math

import pytest
import torch

from kernels.oracle import (
    RECORDED,
    Draw,
    assert_matches_twin,
    assert_twin_gradients,
    assert_values,
    wave,
)
from refluid import kernels
from refluid.core.dispatch import reference_mode
from refluid.errors import EnforceNotMet
from refluid.ir import Level
from refluid.kernels import Gru, Lstm

SIZES = 1, 3, 8, 16, 21, 64, 70
WITH_A_GAP = Level.from_lengths([2, 0, 3])

# fmt: off
GRU_ROWS = [
    ({},
     [-.11017, .725257, .050623, .057674, .317484, .812977, .1123, .780476, .518569, .265355]),
    ({"reverse": True, "origin_mode": True},
     [-.337213, .166483, .143536, -.030614, .100837, .378307, -.400467, .298755, .255556, .077467]),
    ({"gate_activation": "tanh", "activation": "relu"},
     [0, 1.410515, .286047, .806053, -.120879, 1.580598, -.400403, 1.862364, 1.500463, 1.709908]),
]
LSTM_ROWS = [
    ({"peepholes": True},
     [.049371, -.401948, .151644, -.525786, .013001, -.063151, .039381, .065606, .050283, .149089],
     [.16554, -.481783, .356293, -.678647, .024663, -.11161, .120986, .168032, .275528, .336026]),
    ({"reverse": True, "cell_activation": "identity", "candidate_activation": "sigmoid"},
     [.146301, .189421, .145862, .142771, .251295, .215897, .136442, .179865, .031518, .16324],
     [.368818, .219761, .263035, .180773, .392218, .37972, .326306, .404116, .159959, .275338]),
]
LSTMP_CELL = [.16554, -.3, .3, -.3, .024663, -.11161, .091774, .156994, .254692, .3]
# fmt: on


@pytest.mark.parametrize(("options", "hidden"), GRU_ROWS)
def test_gru_gives_fluids_values(both_paths, options, hidden):
    assert_values(
        kernels.gru(wave(5, 6), wave(2, 6), wave(1, 6), None, RECORDED, **options), hidden
    )


@pytest.mark.parametrize(("options", "hidden", "cell"), LSTM_ROWS)
def test_lstm_gives_fluids_values(both_paths, options, hidden, cell):
    bias = wave(1, 14 if "peepholes" in options else 8)
    states = kernels.lstm(wave(5, 8), wave(2, 8), bias, None, None, RECORDED, **options)
    assert_values(torch.stack(states), [hidden, cell])


def test_lstmp_gives_fluids_values():
    way = Lstm(torch.full((1, 8), 0.7), wave(1, 14), peepholes=True)
    projected, cell = kernels.lstmp(
        wave(5, 8), way, torch.full((2, 1), 0.7), RECORDED, cell_clip=0.3, projection_clip=0.1
    )
    assert_values(projected, [-0.1, -0.061014, -0.035091, 0.062554, 0.1])
    assert_values(cell, LSTMP_CELL)


def test_a_sequence_resumes_from_given_states(both_paths):
    whole, rest = Level.from_lengths([5]), Level.from_lengths([0, 3])
    hidden = kernels.gru(wave(5, 6), wave(2, 6), None, None, whole)
    assert_values(kernels.gru(wave(5, 6)[2:], wave(2, 6), None, hidden[:2], rest), hidden[2:])
    hidden, cell = kernels.lstm(wave(5, 8), wave(2, 8), None, None, None, whole)
    resumed, _ = kernels.lstm(wave(5, 8)[2:], wave(2, 8), None, hidden[:2], cell[:2], rest)
    assert_values(resumed, hidden[2:])


def test_the_twins_match_finite_differences():
    assert_twin_gradients(
        lambda *tensors: kernels.gru(*tensors, WITH_A_GAP, reverse=True),
        *(wave(5, 6), wave(2, 6), wave(1, 6), wave(3, 2)),
    )
    assert_twin_gradients(
        lambda *tensors: kernels.lstm(*tensors, WITH_A_GAP, peepholes=True),
        *(wave(5, 8), wave(2, 8), wave(1, 14), wave(3, 2), -wave(3, 2)),
    )


def _projection(draw, depth, width):
    """The input weight and bias of a way. Only rows as wide as its gates can do without."""
    if depth == width and draw.flag():
        return [None, None]
    return [draw.tensor(depth, width, scale=depth**-0.5), draw.maybe(width)]


def _packed(pack, weight):
    return None if weight is None else pack(weight)


@pytest.mark.parametrize("seed", range(40))
def test_tuned_gru_layer_matches_its_twin(seed):
    draw = Draw(seed)
    level, size = draw.level(), draw.choice(*SIZES, 270 if seed < 8 else 2)
    depth = draw.choice(5, 3 * size)
    options = [(draw.flag(), draw.flag(), draw.flag()) for _ in range(draw.choice(1, 2, 3))]
    tensors = []
    for _ in options:
        tensors += [draw.tensor(size, 3 * size, scale=size**-0.5), draw.maybe(1, 3 * size)]
        tensors += [draw.maybe(level.count, size), *_projection(draw, depth, 3 * size)]

    def layer(x, *tensors):
        ways = []
        for index, (reverse, origin_mode, packed) in enumerate(options):
            way = Gru(*tensors[5 * index : 5 * index + 5], reverse, origin_mode=origin_mode)
            if packed:
                projection = _packed(kernels.pack, way.input_weight)
                way = way._replace(weight=kernels.pack_gru(way.weight), input_weight=projection)
            ways.append(way)
        return [kernels.gru_layer(x, ways, level)]

    assert_matches_twin(draw, layer, draw.tensor(level.total, depth), *tensors)


@pytest.mark.parametrize("seed", range(40))
def test_tuned_lstm_layer_matches_its_twin(seed):
    draw = Draw(seed)
    level, size = draw.level(), draw.choice(*SIZES, 270 if seed < 8 else 2)
    depth, used = draw.choice(5, 4 * size), draw.choice(slice(2), slice(1), slice(1, 2))
    options = [(draw.flag(), draw.flag(), draw.flag()) for _ in range(draw.choice(1, 2))]
    tensors = []
    for _, peepholes, _ in options:
        tensors += [draw.tensor(size, 4 * size, scale=size**-0.5)]
        tensors += [draw.maybe(1, (7 if peepholes else 4) * size)]
        tensors += [draw.maybe(level.count, size), draw.maybe(level.count, size)]
        tensors += _projection(draw, depth, 4 * size)

    def layer(x, *tensors):
        ways = []
        for index, (reverse, peepholes, packed) in enumerate(options):
            way = Lstm(*tensors[6 * index : 6 * index + 6], reverse, peepholes)
            if packed:
                projection = _packed(kernels.pack, way.input_weight)
                way = way._replace(weight=kernels.pack(way.weight), input_weight=projection)
            ways.append(way)
        return kernels.lstm_layer(x, ways, level)[used]

    assert_matches_twin(draw, layer, draw.tensor(level.total, depth), *tensors)


def test_a_layer_puts_projected_ways_of_any_size_side_by_side():
    x = wave(5, 4)
    ways = [Gru(wave(n, 3 * n), None, None, wave(4, 3 * n), wave(3 * n), n == 3) for n in (2, 3)]
    apart = [
        kernels.gru(x @ w.input_weight + w.input_bias, *w[:3], RECORDED, reverse=w.reverse)
        for w in ways
    ]
    assert_values(kernels.gru_layer(x, ways, RECORDED), torch.cat(apart, dim=1))


def test_a_packed_layer_follows_every_change_between_calls():
    way = Gru(kernels.pack_gru(wave(2, 6)), wave(6), None, kernels.pack(wave(4, 6)))

    def check(ways, level=RECORDED):
        x = wave(level.total, 4)
        with reference_mode():
            expected = kernels.gru_layer(x, ways, level)
        for _ in range(2):
            assert_values(kernels.gru_layer(x, ways, level), expected)

    check([way])
    check([way], Level.from_lengths([7, 0, 1]))
    way.bias.add_(1)
    check([way])
    for change in {"reverse": True}, {"bias": -wave(6)}, {"h0": wave(2, 2)}, {"activation": "relu"}:
        check([way._replace(**change)])
        check([way, way._replace(**change)])
        check([way])
    with pytest.raises(EnforceNotMet, match="cover 5 rows, but there are 4"):
        kernels.gru_layer(wave(4, 4), [way], RECORDED)
    way.bias.requires_grad_()
    assert kernels.gru_layer(wave(5, 4), [way], RECORDED).requires_grad


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_an_empty_batch_has_no_rows_and_zero_gradients(lengths):
    level, weight = Level.from_lengths(lengths), wave(2, 6).requires_grad_()
    hidden = kernels.gru(torch.ones(0, 6), weight, None, None, level)
    hidden.sum().backward()
    assert hidden.shape == (0, 2)
    assert not weight.grad.any()
    assert kernels.lstm(torch.ones(0, 8), wave(2, 8), None, None, None, level)[1].shape == (0, 2)


def test_nan_reaches_the_rest_of_its_own_sequence(both_paths):
    x = wave(5, 8)
    x[3] = math.nan
    expected = [False, False, False, True, True]
    assert (
        kernels.gru(x[:, :6], wave(2, 6), None, None, RECORDED).isnan().any(1).tolist() == expected
    )
    hidden, _ = kernels.lstm(x, wave(2, 8), None, None, None, RECORDED)
    assert hidden.isnan().any(1).tolist() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": wave(4, 8)}, "cover 5 rows, but there are 4"),
        ({"x": wave(5, 7)}, "needs 8 columns.*8 and 7"),
        ({"weight": wave(2, 6)}, "needs 8 columns.*6 and 8"),
        ({"peepholes": True}, r"bias must hold 14 values.*\[1, 8\]"),
        ({"h0": wave(1, 2)}, r"h0 must have shape \[2, 2\], but has \[1, 2\]"),
        ({"c0": wave(2, 3)}, r"c0 must have shape \[2, 2\], but has \[2, 3\]"),
        ({"cell_activation": "elu"}, "'elu'"),
    ],
)
def test_a_bad_argument_is_named(change, message):
    good = {"x": wave(5, 8), "weight": wave(2, 8), "bias": wave(1, 8), "h0": None, "c0": None}
    with pytest.raises(EnforceNotMet, match=message):
        kernels.lstm(**good | change, level=RECORDED)
