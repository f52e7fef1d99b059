import math

import pytest
import torch

from kernel_calls import Gru, Lstm, gru, gru_layer, lstm, lstm_layer
from kernel_oracle import (
    RECORDED,
    Draw,
    assert_matches_reference,
    assert_reference_gradients,
    assert_values,
    wave,
)
from refluid.core.dispatch import reference_mode
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet
from refluid.ir import Level, LoD
from refluid.ops.rnn.cells import lstmp
from refluid.ops.state.storage import prepack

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
    assert_values(gru(wave(5, 6), wave(2, 6), wave(1, 6), None, RECORDED, **options), hidden)


@pytest.mark.parametrize(("options", "hidden", "cell"), LSTM_ROWS)
def test_lstm_gives_fluids_values(both_paths, options, hidden, cell):
    bias = wave(1, 14 if "peepholes" in options else 8)
    states = lstm(wave(5, 8), wave(2, 8), bias, None, None, RECORDED, **options)
    assert_values(torch.stack(states), [hidden, cell])


def test_lstmp_gives_fluids_values(both_paths):
    x, weights = Ragged(wave(5, 8), LoD([RECORDED])), (torch.full(s, 0.7) for s in [(1, 8), (2, 1)])
    projected, cell = lstmp(x, *weights, wave(1, 14), None, None, cell_clip=0.3, proj_clip=0.1)
    assert_values(projected, [-0.1, -0.061014, -0.035091, 0.062554, 0.1])
    assert_values(cell, LSTMP_CELL)


def test_a_sequence_resumes_from_given_states(both_paths):
    whole, rest = Level.from_lengths([5]), Level.from_lengths([0, 3])
    hidden = gru(wave(5, 6), wave(2, 6), None, None, whole)
    assert_values(gru(wave(5, 6)[2:], wave(2, 6), None, hidden[:2], rest), hidden[2:])
    hidden, cell = lstm(wave(5, 8), wave(2, 8), None, None, None, whole)
    resumed, _ = lstm(wave(5, 8)[2:], wave(2, 8), None, hidden[:2], cell[:2], rest)
    assert_values(resumed, hidden[2:])


def test_the_references_match_finite_differences():
    assert_reference_gradients(
        lambda *tensors: gru(*tensors, WITH_A_GAP, reverse=True),
        *(wave(5, 6), wave(2, 6), wave(1, 6), wave(3, 2)),
    )
    assert_reference_gradients(
        lambda *tensors: lstm(*tensors, WITH_A_GAP, peepholes=True)[0],
        *(wave(5, 8), wave(2, 8), wave(1, 14), wave(3, 2), -wave(3, 2)),
    )


def _projection(draw, depth, width):
    """The input weight and bias of a direction. Only rows as wide as its gates can do without."""
    if depth == width and draw.flag():
        return [None, None]
    return [draw.tensor(depth, width, scale=depth**-0.5), draw.maybe(width)]


def _packed(pack, weight):
    return None if weight is None else pack(weight)


@pytest.mark.parametrize("seed", range(40))
def test_gru_layer_matches_its_reference(seed):
    draw = Draw(seed)
    level, size = draw.level(), draw.choice(*SIZES, 270 if seed < 8 else 2)
    depth = draw.choice(5, 3 * size)
    options = [(draw.flag(), draw.flag(), draw.flag()) for _ in range(draw.choice(1, 2, 3))]
    tensors = []
    for _ in options:
        tensors += [draw.tensor(size, 3 * size, scale=size**-0.5), draw.maybe(1, 3 * size)]
        tensors += [draw.maybe(level.count, size), *_projection(draw, depth, 3 * size)]

    def layer(x, *tensors):
        directions = []
        for index, (reverse, origin_mode, packed) in enumerate(options):
            direction = Gru(*tensors[5 * index : 5 * index + 5], reverse, origin_mode=origin_mode)
            if packed:
                projection = _packed(prepack, direction.input_weight)
                direction = direction._replace(
                    weight=prepack(direction.weight), input_weight=projection
                )
            directions.append(direction)
        return [gru_layer(x, directions, level)]

    assert_matches_reference(draw, layer, draw.tensor(level.total, depth), *tensors)


@pytest.mark.parametrize("seed", range(40))
def test_lstm_layer_matches_its_reference(seed):
    draw = Draw(seed)
    level, size = draw.level(), draw.choice(*SIZES, 270 if seed < 8 else 2)
    depth = draw.choice(5, 4 * size)
    options = [(draw.flag(), draw.flag(), draw.flag()) for _ in range(draw.choice(1, 2))]
    tensors = []
    for _, peepholes, _ in options:
        tensors += [draw.tensor(size, 4 * size, scale=size**-0.5)]
        tensors += [draw.maybe(1, (7 if peepholes else 4) * size)]
        tensors += [draw.maybe(level.count, size), draw.maybe(level.count, size)]
        tensors += _projection(draw, depth, 4 * size)

    def layer(x, *tensors):
        directions = []
        for index, (reverse, peepholes, packed) in enumerate(options):
            direction = Lstm(*tensors[6 * index : 6 * index + 6], reverse, peepholes)
            if packed:
                projection = _packed(prepack, direction.input_weight)
                direction = direction._replace(
                    weight=prepack(direction.weight), input_weight=projection
                )
            directions.append(direction)
        hidden, cell = lstm_layer(x, directions, level)
        assert not cell.requires_grad
        return [torch.cat([hidden, cell], 1)]

    assert_matches_reference(draw, layer, draw.tensor(level.total, depth), *tensors)


ACTIVATIONS = "tanh", "relu", "sigmoid", "identity"


@pytest.mark.parametrize("candidate", ACTIVATIONS)
@pytest.mark.parametrize("cell", [None, *ACTIVATIONS])
def test_other_activations_match_the_reference(cell, candidate):
    draw = Draw(ACTIVATIONS.index(candidate))
    level, size, gates = draw.level(), 21, 4 if cell else 3

    def layer(x, weight, bias):
        if not cell:
            return [gru(x, weight, bias, None, level, activation=candidate)]
        options = {"cell_activation": cell, "candidate_activation": candidate, "peepholes": True}
        return [torch.cat(lstm(x, weight, bias, None, None, level, **options), 1)]

    weight, bias = draw.tensor(size, gates * size, scale=0.05), draw.tensor(1, 147 if cell else 63)
    assert_matches_reference(draw, layer, draw.tensor(level.total, gates * size), weight, bias / 9)


@pytest.mark.parametrize("seed", range(30))
def test_lstmp_matches_its_reference(seed):
    draw = Draw(seed)
    level, size, narrow = draw.level(), draw.choice(*SIZES, 270), draw.choice(*SIZES, 270)
    attrs = {name: draw.flag() for name in ("use_peepholes", "is_reverse")}
    attrs |= {name: draw.choice(0.0, 0.4) for name in ("cell_clip", "proj_clip")}
    attrs |= {f"{x}_activation": draw.choice(*ACTIVATIONS) for x in ("cell", "candidate", "proj")}

    def layer(x, *tensors):
        out, cell = lstmp(Ragged(x, LoD([level])), *tensors, **attrs)
        assert not cell.requires_grad
        return [torch.cat([out, cell], 1)]

    weights = [
        draw.tensor(*s, scale=0.5 * s[0] ** -0.5) for s in [(narrow, 4 * size), (size, narrow)]
    ]
    bias = draw.tensor(1, (7 if attrs["use_peepholes"] else 4) * size, scale=0.1)
    states = draw.maybe(level.count, narrow), draw.maybe(level.count, size)
    assert_matches_reference(
        draw, layer, draw.tensor(level.total, 4 * size), *weights, bias, *states
    )


def test_a_layer_puts_projected_directions_of_any_size_side_by_side():
    x = wave(5, 4)
    directions = [
        Gru(wave(n, 3 * n), None, None, wave(4, 3 * n), wave(3 * n), n == 3) for n in (2, 3)
    ]
    apart = [
        gru(x @ w.input_weight + w.input_bias, *w[:3], RECORDED, reverse=w.reverse)
        for w in directions
    ]
    assert_values(gru_layer(x, directions, RECORDED), torch.cat(apart, dim=1))


def test_a_packed_layer_follows_every_change_between_calls():
    direction = Gru(prepack(wave(2, 6)), wave(6), None, prepack(wave(4, 6)))

    def check(directions, level=RECORDED):
        x = wave(level.total, 4)
        with reference_mode():
            expected = gru_layer(x, directions, level)
        for _ in range(2):
            assert_values(gru_layer(x, directions, level), expected)

    check([direction])
    check([direction], Level.from_lengths([7, 0, 1]))
    direction.bias.add_(1)
    check([direction])
    for change in {"reverse": True}, {"bias": -wave(6)}, {"h0": wave(2, 2)}, {"activation": "relu"}:
        check([direction._replace(**change)])
        check([direction, direction._replace(**change)])
        check([direction])
    with pytest.raises(EnforceNotMet, match="add up to 5, but there are 4"):
        gru_layer(wave(4, 4), [direction], RECORDED)
    direction.bias.requires_grad_()
    assert gru_layer(wave(5, 4), [direction], RECORDED).requires_grad


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_an_empty_batch_has_no_rows_and_zero_gradients(lengths):
    level, weight = Level.from_lengths(lengths), wave(2, 6).requires_grad_()
    hidden = gru(torch.ones(0, 6), weight, None, None, level)
    hidden.sum().backward()
    assert hidden.shape == (0, 2)
    assert not weight.grad.any()
    assert lstm(torch.ones(0, 8), wave(2, 8), None, None, None, level)[1].shape == (0, 2)


def test_nan_reaches_the_rest_of_its_own_sequence(both_paths):
    x = wave(5, 8)
    x[3] = math.nan
    expected = [False, False, False, True, True]
    assert gru(x[:, :6], wave(2, 6), None, None, RECORDED).isnan().any(1).tolist() == expected
    hidden, _ = lstm(x, wave(2, 8), None, None, None, RECORDED)
    assert hidden.isnan().any(1).tolist() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": wave(4, 8)}, "add up to 5, but there are 4"),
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
        lstm(**good | change, level=RECORDED)
