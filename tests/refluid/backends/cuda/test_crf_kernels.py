import math

import pytest
import torch

from kernel_oracle import Draw
from refluid.backends.cuda import crf
from refluid.errors import EnforceNotMet
from refluid.ir import Level
from refluid.ops.losses.crf_paths import crf_loss, viterbi

BATCHES = {"no rows": [0, 0], "one row": [1], "uneven": [0, 40, 1, 0, 4, 2, 0]}


def inputs(lengths, tags, scale=1.0):
    """Scores are multiples of a quarter, so that paths tie."""
    draw, rows = Draw(tags), sum(lengths)
    scores = draw.tensor(rows, tags, scale=4 * scale), draw.tensor(tags + 2, tags, scale=4 * scale)
    return *(each.round() / 4 for each in scores), draw.ids(rows, tags)


def check(gpu, lengths, *tensors):
    level = Level.from_lengths(lengths)
    gpu.assert_matches_reference(lambda *given: [crf_loss(*given, level=level)], *tensors)
    gpu.assert_matches_reference(lambda *given: [viterbi(*given, level=level)], *tensors[:2])


@pytest.mark.parametrize("lengths", BATCHES.values(), ids=BATCHES)
def test_loss_and_best_path(gpu, lengths):
    check(gpu, lengths, *inputs(lengths, 5))


@pytest.mark.parametrize("tags", [1, 70])
def test_one_tag_and_more_than_a_tile(gpu, monkeypatch, tags):
    monkeypatch.setattr(crf, "_PROGRAMS", 2)
    check(gpu, [3, 0, 2], *inputs([3, 0, 2], tags))


def test_scores_too_far_apart_for_probabilities(gpu):
    check(gpu, [9], *inputs([9], 5, scale=60))


def test_forbidden_moves_and_tags(gpu):
    emission, transition, labels = inputs([4, 3], 5)
    transition[[0, 1, 3, 5], 4] = emission[2, 3] = -math.inf
    check(gpu, [4, 3], emission, transition, labels % 3)


def test_a_nan_stays_in_its_sequence(gpu):
    level, (emission, transition, labels) = Level.from_lengths([4, 3]), inputs([4, 3], 5)
    emission[1, (labels[1] + 1) % 5] = math.nan
    gpu.assert_matches_reference(lambda *x: [viterbi(*x, level=level)], emission, transition)
    losses = crf_loss(*(x.to(gpu.device) for x in (emission, transition, labels)), level=level)
    assert losses.isnan().tolist() == [[True], [False]]


def test_a_bad_label_is_refused(gpu):
    emission, transition, _ = (each.to(gpu.device) for each in inputs([2], 5))
    with pytest.raises(EnforceNotMet, match="label 5 is outside"):
        crf_loss(emission, transition, torch.tensor([0, 5]), level=Level.from_lengths([2]))


def test_they_compile(gpu):
    check(gpu, [2], *inputs([2], 57))
    gpu.assert_compiles()
