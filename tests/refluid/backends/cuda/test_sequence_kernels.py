import math

import pytest
import torch

from kernel_oracle import Draw
from refluid.core.values import Ragged
from refluid.ir import Level, LoD
from refluid.ops.sequence.layout import sequence_expand, sequence_expand_as
from refluid.ops.sequence.reductions import sequence_pool, sequence_softmax
from refluid.ops.sequence.segments import segment_sum
from refluid.ops.sequence.windows import sequence_conv, sequence_conv_max

POOL_TYPES = ["AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"]
BATCHES = {"no rows": [0, 0], "one row": [1], "uneven": [0, 300, 1, 0, 17, 0]}
batches = pytest.mark.parametrize("lengths", BATCHES.values(), ids=BATCHES)


def ragged(rows, lengths):
    return Ragged(rows, LoD([Level.from_lengths(lengths)]))


def pooling(lengths, pooltype):
    return lambda x: [sequence_pool(ragged(x, lengths), pooltype=pooltype, pad_value=-3.0).rows]


@pytest.mark.parametrize("pooltype", POOL_TYPES)
@pytest.mark.parametrize("lengths", [[1], BATCHES["uneven"]], ids=["one row", "uneven"])
def test_pooling(gpu, lengths, pooltype):
    rows = Draw(0).tensor(sum(lengths), 2, 35).round()  # Rounding makes ties.
    gpu.assert_matches_reference(pooling(lengths, pooltype), rows)


@pytest.mark.parametrize("pooltype", POOL_TYPES)
def test_pooling_without_rows(gpu, pooltype):
    (pooled,) = pooling([0, 0], pooltype)(torch.zeros(0, 2, device=gpu.device))
    assert pooled.tolist() == [[-3, -3]] * 2


@pytest.mark.parametrize("pooltype", ["MAX", "SUM"])
def test_nan_and_infinity_stay_in_their_sequence_and_column(gpu, pooltype):
    rows = Draw(0).tensor(44, 70)
    rows[[5, 21, 38], 0], rows[:2, 1], rows[41, 2] = math.nan, -math.inf, math.inf
    gpu.assert_matches_reference(pooling([2, 38, 4], pooltype), rows)


@batches
def test_expansion(gpu, lengths):
    y = ragged(torch.zeros(sum(lengths), 1), lengths)
    gpu.assert_matches_reference(
        lambda x: [sequence_expand_as(x, y), sequence_expand(Ragged(x), y).rows],
        Draw(0).tensor(len(lengths), 3),
    )


@batches
def test_expansion_of_whole_sequences(gpu, lengths):
    repeats = [2, 3, 0, 1, 1, 0][: len(lengths)]
    y = ragged(torch.zeros(sum(repeats), 1), repeats)

    def expanded(x):
        rows, lod = sequence_expand(ragged(x, lengths), y)
        return [rows, torch.as_tensor(lod[0].offsets)]

    gpu.assert_matches_reference(expanded, Draw(0).tensor(sum(lengths), 1, 3))


def convolution(lengths, start=-1, length=3):
    window = {"context_start": start, "context_length": length}
    return lambda x, weight: [sequence_conv(ragged(x, lengths), None, weight, **window)]


@batches
@pytest.mark.parametrize(("start", "length"), [(-1, 3), (2, 2), (-5, 1)])
def test_convolution(gpu, lengths, start, length):
    draw = Draw(0)
    tensors = draw.tensor(sum(lengths), 3), draw.tensor(3 * length, 4)
    gpu.assert_matches_reference(convolution(lengths, start, length), *tensors)


def test_convolution_with_max_pooling(gpu):
    draw, lengths = Draw(0), [20, 0, 1]
    attrs = {"context_length": 2, "context_start": 0, "activation": "tanh", "pad_value": 7.0}
    gpu.assert_matches_reference(
        lambda x, *rest: [sequence_conv_max(ragged(x, lengths), *rest, **attrs).rows],
        *(draw.tensor(21, 1, 70), draw.tensor(140, 4, scale=0.05), draw.tensor(4)),
    )


@batches
def test_softmax(gpu, lengths):
    scores = Draw(0).tensor(sum(lengths), 1, scale=3) + 200
    scores[7:9] = -math.inf
    gpu.assert_matches_reference(lambda x: [sequence_softmax(ragged(x, lengths))], scores)


@pytest.mark.parametrize("pooltype", ["MAX", "AVERAGE"])
def test_second_derivatives(gpu, pooltype):
    lengths = [3, 0, 2]

    def gradient(x):
        weights = sequence_softmax(ragged(x[:, :1], lengths))
        (pooled,) = pooling(lengths, pooltype)(x * weights)
        return torch.autograd.grad(pooled.square().sum(), x, create_graph=True)

    gpu.assert_matches_reference(gradient, Draw(0).tensor(5, 70))


def test_other_lengths_need_no_other_build(gpu):
    for lengths in [1], [16, 16], [700, 3, 0]:
        rows = torch.ones(sum(lengths), 70, device=gpu.device)
        assert segment_sum(rows, level=Level.from_lengths(lengths))[:, 0].tolist() == lengths
    assert len(gpu.launches) == 3 and len(set(gpu.launches)) == 1


def test_they_compile(gpu):
    for pooltype in "MAX", "SQRT":
        gpu.assert_matches_reference(pooling([2], pooltype), Draw(0).tensor(2, 70))
    gpu.assert_matches_reference(lambda x: [sequence_softmax(ragged(x, [2]))], torch.ones(2, 1))
    gpu.assert_matches_reference(convolution([2]), torch.ones(2, 70), torch.ones(210, 1))
    y = ragged(None, [2])
    gpu.assert_matches_reference(
        lambda x: sequence_expand(ragged(x, [2]), y)[:1], torch.ones(2, 70)
    )
    gpu.assert_compiles()
