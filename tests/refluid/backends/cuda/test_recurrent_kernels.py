import math

import pytest
import torch

import triton_checks
from kernel_calls import Gru, Lstm, gru_layer, lstm_layer
from kernel_oracle import Draw
from refluid.backends.cuda import recurrence, self_check
from refluid.errors import EnforceNotMet, Unsupported
from refluid.ir import Level

BATCHES = {"no rows": [0, 0], "one row": [1], "uneven": [0, 23, 1, 0, 4, 2, 0]}
cells = pytest.mark.parametrize("cell", [Gru, Lstm], ids=["gru", "lstm"])


def direction(draw, cell, size, count, full=True, **settings):
    """With `full` it has a bias, initial states and a projection from rows of 5."""
    width = (3 if cell is Gru else 4) * size
    given = {"weight": draw.tensor(size, width, scale=size**-0.5)}
    if full:
        given |= {name: draw.tensor(count, size) for name in ("h0", "c0") if name in cell._fields}
        given["bias"] = draw.tensor(1, width + 3 * size * settings.get("peepholes", 0), scale=0.3)
        given["input_weight"] = draw.tensor(5, width, scale=0.3)
        given["input_bias"] = draw.tensor(width, scale=0.3)
    return cell(**given, **settings)


def variant(cell):
    return {"origin_mode" if cell is Gru else "peepholes": True}


def run(x, directions, lengths):
    level = Level.from_lengths(lengths)
    if isinstance(directions[0], Gru):
        return [gru_layer(x, directions, level)]
    return lstm_layer(x, directions, level)


def check(gpu, x, directions, lengths):
    def layer(x, *tensors):
        given = iter(tensors)
        moved = [
            each._make(next(given) if torch.is_tensor(field) else field for field in each)
            for each in directions
        ]
        return run(x, moved, lengths)

    gpu.assert_matches_reference(
        layer, x, *(field for each in directions for field in each if torch.is_tensor(field))
    )


def check_both_ways(gpu, cell, size, lengths, **settings):
    draw = Draw(size)
    ways = [direction(draw, cell, size, len(lengths), reverse=r, **settings) for r in (True, False)]
    check(gpu, draw.tensor(sum(lengths), 5), ways, lengths)


@cells
@pytest.mark.parametrize("lengths", BATCHES.values(), ids=BATCHES)
def test_two_directions_with_every_input(gpu, cell, lengths):
    check_both_ways(gpu, cell, 7, lengths, **variant(cell))
    assert len(gpu.launches) == (2 if sum(lengths) else 0)


@cells
def test_one_direction_with_only_a_weight(gpu, cell):
    draw, lengths = Draw(0), [3, 0, 5]
    bare = direction(draw, cell, 7, 3, full=False, reverse=True)
    check(gpu, draw.tensor(8, bare.weight.shape[1]), [bare], lengths)


@cells
def test_directions_that_differ(gpu, cell):
    draw, lengths = Draw(0), [3, 2]
    first, second = (direction(draw, cell, 7, 2) for _ in range(2))
    second = second._replace(bias=None, h0=None, input_bias=None)
    check(gpu, draw.tensor(5, 5), [first, second], lengths)
    check(gpu, draw.tensor(5, 5), [first, direction(draw, cell, 7, 2, **variant(cell))], lengths)
    assert len(gpu.launches) == 2 + 4


@pytest.mark.parametrize(
    ("cell", "activations"),
    [
        (Gru, {"gate_activation": "tanh", "activation": "relu"}),
        (Gru, {"gate_activation": "identity", "activation": "identity"}),
        (Lstm, {"gate_activation": "relu", "cell_activation": "identity"}),
        (Lstm, {"cell_activation": "sigmoid", "candidate_activation": "relu"}),
    ],
)
def test_other_activations(gpu, cell, activations):
    check_both_ways(gpu, cell, 3, [2, 3], **activations)


@cells
def test_a_size_of_several_tiles(gpu, cell):
    check_both_ways(gpu, cell, 130, [1, 2], **variant(cell))


@cells
def test_a_size_too_large_for_one_program_takes_a_launch_a_tick(gpu, monkeypatch, cell):
    monkeypatch.setattr(recurrence, "_LARGEST_PERSISTENT", 32)
    monkeypatch.setattr(self_check, "verdicts", {})
    check_both_ways(gpu, cell, 35, [1, 0, 3] + [1] * 14, gate_activation="relu")
    assert len(gpu.launches) == (13 if cell is Gru else 7)
    gpu.assert_compiles()


@cells
def test_a_nan_stays_in_its_sequence(gpu, cell):
    draw, lengths = Draw(0), [3, 2]
    bare = direction(draw, cell, 7, 2, full=False)
    x = draw.tensor(5, bare.weight.shape[1])
    x[1, 0] = math.nan
    bare = bare._replace(weight=bare.weight.to(gpu.device))
    hidden = run(x.to(gpu.device), [bare], lengths)[0]
    assert gpu.launches and hidden.isnan().any(1).tolist() == [False, True, True, False, False]


@cells
def test_bad_shapes_and_second_derivatives_are_refused(gpu, cell):
    weight = direction(Draw(0), cell, 7, 1, full=False).weight.to(gpu.device)
    x = weight[:2].clone().requires_grad_()
    with pytest.raises(EnforceNotMet, match="h0 must have shape"):
        run(x, [cell(weight, h0=weight[:2, :7])], [2])
    with pytest.raises(Unsupported, match="no second derivatives"):
        torch.autograd.grad(run(x, [cell(weight)], [2])[0].sum(), x, create_graph=True)


def test_a_missing_barrier_would_be_noticed(gpu, monkeypatch):
    if gpu.device.type != "cpu":
        pytest.skip("only the interpreter is watched")
    monkeypatch.setattr(triton_checks.Memory, "barrier", lambda memory: None)
    monkeypatch.setattr(self_check, "verdicts", {})
    with pytest.warns(UserWarning, match="a load races with a store"):
        run(torch.ones(2, 3), [Gru(torch.ones(1, 3))], [2])


@cells
def test_they_compile(gpu, cell):
    check_both_ways(gpu, cell, 128, [2], **variant(cell))
    gpu.assert_compiles()
