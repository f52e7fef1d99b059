import math
from itertools import pairwise, product

import numpy as np
import pytest
import torch

from kernel_oracle import (
    RECORDED,
    Draw,
    assert_matches_reference,
    assert_reference_gradients,
    assert_values,
    wave,
)
from refluid.core.dispatch import reference_mode
from refluid.errors import EnforceNotMet
from refluid.ir import Level
from refluid.ops.losses.crf_paths import crf_loss, viterbi

LABELS = torch.tensor([[0], [2], [1], [1], [0]])


def test_fluids_values(both_paths):
    assert_values(crf_loss(wave(5, 3), wave(5, 3), LABELS, level=RECORDED), [4.793759, 3.917844])
    assert viterbi(wave(5, 3), wave(5, 3), level=RECORDED).tolist() == [[0], [0], [0], [1], [2]]


@pytest.mark.parametrize(("emission_scale", "transition_scale"), [(1, 1), (300, 6), (300, 300)])
def test_against_every_path(both_paths, emission_scale, transition_scale):
    draw, level = Draw(1), Level.from_lengths([0, 4, 1, 0, 5, 0])
    emission = draw.tensor(10, 3, scale=emission_scale)
    transition, labels = draw.tensor(5, 3, scale=transition_scale), draw.ids(10, 3)

    def score(start, path):
        moves = zip(
            [
                0,
                *(tag + 2 for tag in path),
            ],
            path,
        )
        total = sum(transition[move].item() for move in moves) + transition[1, path[-1]].item()
        return total + sum(emission[start + time, tag].item() for time, tag in enumerate(path))

    costs, best = np.zeros(level.count), []
    for index, (start, end) in enumerate(pairwise(level.offsets)):
        if end > start:
            scores = {path: score(start, path) for path in product(range(3), repeat=end - start)}
            total = np.logaddexp.reduce(list(scores.values()))
            costs[index] = total - scores[tuple(labels[start:end].tolist())]
            best += max(scores, key=scores.get)
    actual = crf_loss(emission, transition, labels, level=level)
    np.testing.assert_allclose(actual[:, 0], costs, rtol=1e-5, atol=1e-6 * emission_scale)
    assert viterbi(emission, transition, level=level)[:, 0].tolist() == best


def test_the_reference_matches_finite_differences():
    level = Level.from_lengths([1, 0, 4])
    assert_reference_gradients(
        lambda *t: crf_loss(*t, LABELS, level=level), wave(5, 3), -wave(5, 3)
    )


@pytest.mark.parametrize("seed", range(25))
def test_crf_matches_its_reference(seed):
    draw = Draw(seed)
    level, tags = draw.level(draw.choice(3, 40)), draw.choice(2, 3, 7, 16, 57, 70)
    labels = draw.ids(level.total, tags)
    emission = draw.tensor(level.total, tags, scale=draw.choice(1, 40))
    transition = draw.tensor(tags + 2, tags, scale=draw.choice(0.1, 4))
    assert_matches_reference(
        draw, lambda *t: [crf_loss(*t, labels, level=level)], emission, transition
    )

    emission, transition = emission.round(), transition.round()  # for many ties
    path = viterbi(draw.layout(emission), draw.layout(transition), level=level)
    with reference_mode():
        assert torch.equal(path, viterbi(emission, transition, level=level))


def test_the_lowest_tag_wins_a_tie(both_paths):
    emission = torch.tensor([0.0, 1.0, 1.0]).expand(5, 3)
    assert viterbi(emission, torch.zeros(5, 3), level=RECORDED).tolist() == [[1]] * 5


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_an_empty_batch(both_paths, lengths):
    arguments, level = (torch.ones(0, 3), wave(5, 3)), Level.from_lengths(lengths)
    assert crf_loss(*arguments, LABELS[:0], level=level).tolist() == [[0.0]] * len(lengths)
    assert viterbi(*arguments, level=level).shape == (0, 1)


def test_nan_spoils_only_its_own_sequence(both_paths):
    emission = wave(5, 3)
    emission[3, 2] = math.nan
    assert crf_loss(emission, wave(5, 3), LABELS, level=RECORDED).isnan().tolist() == [[0], [1]]
    assert set(viterbi(emission, wave(5, 3), level=RECORDED)[:, 0].tolist()) <= {0, 1, 2}


@pytest.mark.parametrize(
    ("emission", "transition", "labels", "message"),
    [
        ((5, 3), (5, 3), LABELS + 1, r"label 3 is outside the range \[0, 3\)"),
        ((5, 3), (5, 3), LABELS - 1, "label -1 is outside"),
        ((5, 3), (5, 3), LABELS.float(), "float32"),
        ((5, 3), (5, 3), LABELS[:4], r"5 values.*\[4, 1\]"),
        ((5, 3), (3, 3), LABELS, r"\[5, 3\], but has \[3, 3\]"),
        ((6, 3), (5, 3), LABELS, "cover 5 rows, but there are 6"),
        ((5, 0), (2, 0), LABELS, "no tags"),
    ],
)
def test_a_bad_argument_is_named(emission, transition, labels, message):
    with pytest.raises(EnforceNotMet, match=message):
        crf_loss(torch.ones(emission), torch.ones(transition), labels, level=RECORDED)
