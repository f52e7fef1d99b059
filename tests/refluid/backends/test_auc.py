import math

import pytest
import torch

from kernel_oracle import Draw
from refluid.core.dispatch import reference_mode
from refluid.errors import EnforceNotMet
from refluid.ops.metrics.classification import auc


@pytest.mark.parametrize("steps", [0, 1, 3])
@pytest.mark.parametrize("width", [1, 2])
def test_auc_matches_its_reference_batch_after_batch(steps, width):
    draw, attrs = Draw(steps), {"num_thresholds": 10, "slide_steps": steps}
    ours, theirs = torch.zeros(2, 2, 1, (steps + 1) * 11 + (steps > 0), dtype=torch.int64)
    for rows in 1, 40, 0, 7, 300:
        # Many of these lie on the edge of a bucket.
        scores = draw.layout(draw.ids(rows * width, 21).view(rows, width) / 20)
        label = draw.ids(rows, 4).view(rows, 1) - 1
        with reference_mode():
            expected = auc(scores, label, *theirs, **attrs)
        torch.testing.assert_close(auc(scores, label, *ours, **attrs), expected)


@pytest.mark.parametrize("score", [-0.1, 1.5, math.nan])
def test_a_score_that_is_no_probability_is_not_counted(both_paths, score):
    counts = torch.zeros(2, 4, dtype=torch.int64)
    given = torch.tensor([[0.5], [score]]), torch.tensor([[1], [0]]), *counts
    with pytest.raises(EnforceNotMet, match="probabilities"):
        auc(*given, num_thresholds=3, slide_steps=0)
    assert not counts.any()
