from functools import partial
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
from refluid.ops.sequence.attention import segment_scores, segment_weighted_sum
from refluid.ops.sequence.segments import segment_softmax

LEVEL = Level.from_lengths([0, 3, 0, 1, 2])


def attend(level, keys, queries, vector, values):
    scores = segment_scores(keys, queries, vector, level=level)
    shares = segment_softmax(scores, level=level)
    return scores, shares, segment_weighted_sum(values, shares, level=level)


def test_attention_follows_numpy(both_paths):
    tensors = wave(6, 19), wave(5, 19), wave(19, 1), wave(6, 3)
    keys, queries, vector, values = (each.numpy() for each in tensors)
    expected = []
    for query, (start, end) in zip(queries, pairwise(LEVEL.offsets)):
        powers = np.exp(np.tanh(keys[start:end] + query) @ vector)
        expected.append((powers / powers.sum() * values[start:end]).sum(0))
    assert_values(attend(LEVEL, *tensors)[2], expected)


def test_gradients():
    assert_reference_gradients(
        partial(attend, LEVEL), wave(6, 2), wave(5, 2), wave(2, 1), wave(6, 3)
    )
    for draw in map(Draw, range(10)):
        level, width = draw.level(), draw.choice(1, 5, 16, 70)
        keys, values = draw.tensor(level.total, width), draw.tensor(level.total, width + 1)
        tensors = keys, draw.tensor(level.count, width), draw.tensor(width, 1), values
        assert_matches_reference(draw, partial(attend, level), *tensors)


def test_extreme_scores_stay_in_their_sequence(both_paths):
    scores = torch.tensor([1e4, -torch.inf, 1e4, 7, torch.nan, 0])
    shares = segment_softmax(scores, level=LEVEL)
    assert_values(shares, [0.5, 0, 0.5, 1, np.nan, np.nan])


def test_sizes_that_do_not_fit_are_refused():
    with pytest.raises(EnforceNotMet, match="the queries"):
        segment_scores(wave(6, 2), wave(4, 2), wave(2, 1), level=LEVEL)
    with pytest.raises(EnforceNotMet, match="the scores"):
        segment_softmax(wave(5), level=LEVEL)
    with pytest.raises(EnforceNotMet, match="the weights"):
        segment_weighted_sum(wave(6, 2), wave(5), level=LEVEL)
