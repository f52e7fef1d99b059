import math
from itertools import pairwise

import numpy as np
import pytest
import torch

from kernel_oracle import (
    Draw,
    assert_matches_reference,
    assert_reference_gradients,
    assert_values,
    wave,
)
from refluid.errors import EnforceNotMet
from refluid.ir import Level
from refluid.ops.sequence.segments import segment_argmax, segment_pool

FORMULAS = {
    "AVERAGE": lambda rows: rows.mean(0),
    "SUM": lambda rows: rows.sum(0),
    "SQRT": lambda rows: rows.sum(0) / math.sqrt(len(rows)),
    "MAX": lambda rows: rows.max(0),
    "FIRST": lambda rows: rows[0],
    "LAST": lambda rows: rows[-1],
}
LEVEL = Level.from_lengths([0, 3, 0, 1, 2, 0])


@pytest.mark.parametrize("pooltype", FORMULAS)
@pytest.mark.parametrize("shape", [(), (19,), (2, 3)])
def test_pooling_follows_numpy(both_paths, pooltype, shape):
    rows = wave(6, *shape)
    expected = [
        FORMULAS[pooltype](rows.numpy()[start:end]) if end > start else np.full(shape, 7)
        for start, end in pairwise(LEVEL.offsets)
    ]
    pooled = segment_pool(rows, LEVEL, pooltype, empty=7)
    assert pooled.shape == (6, *shape)
    assert_values(pooled, expected)


@pytest.mark.parametrize("pooltype", FORMULAS)
def test_gradients(pooltype):
    assert_reference_gradients(lambda rows: segment_pool(rows, LEVEL, pooltype), wave(6, 2))
    for draw in map(Draw, range(6)):
        level = draw.level()
        assert_matches_reference(
            draw,
            lambda rows, level=level: [segment_pool(rows, level, pooltype)],
            draw.tensor(level.total, draw.choice(1, 16, 75)),
        )


def test_the_first_maximum_takes_the_gradient(both_paths):
    rows = torch.tensor([1.0, 2.0, 2.0, -math.inf, 5.0, 5.0], requires_grad=True)
    segment_pool(rows, LEVEL, "MAX").sum().backward()
    assert rows.grad.tolist() == [0, 1, 0, 1, 1, 0]
    assert segment_argmax(rows, level=LEVEL).tolist() == [-1, 1, -1, 3, 4, -1]


def test_nan_is_the_maximum(both_paths):
    rows = torch.tensor([1.0, math.nan, 2.0, 0.0, math.nan, math.nan])[:, None].expand(6, 40)
    assert segment_argmax(rows, level=LEVEL).t().tolist() == [[-1, 1, -1, 3, 4, -1]] * 40


@pytest.mark.parametrize("pooltype", FORMULAS)
@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_an_empty_batch(both_paths, pooltype, lengths):
    pooled = segment_pool(torch.ones(0, 3), Level.from_lengths(lengths), pooltype, 7)
    assert torch.equal(pooled, torch.full((len(lengths), 3), 7.0))


def test_a_bad_argument_is_named():
    with pytest.raises(EnforceNotMet, match="cover 6 rows, but there are 5"):
        segment_pool(wave(5, 2), LEVEL, "SUM")
    with pytest.raises(EnforceNotMet, match="'MIN'"):
        segment_pool(wave(6, 2), LEVEL, "MIN")
