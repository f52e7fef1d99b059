import numpy as np
import pytest
import torch

from kernel_oracle import Draw, assert_matches_reference
from refluid.errors import EnforceNotMet
from refluid.ops.nn.softmax import softmax_loss


@pytest.mark.parametrize("seed", range(12))
def test_the_loss_matches_its_reference(seed):
    draw = Draw(seed)
    rows, width = draw.choice(1, 2, 9), draw.choice(1, 3, 16, 37, 200)
    logits = draw.tensor(rows, width, scale=draw.choice(1, 40)) - draw.choice(0, 300)
    labels = draw.layout(draw.ids(rows, width + 1).float()).long()
    assert_matches_reference(draw, lambda x: [softmax_loss(x, labels, ignore_index=width)], logits)


def test_extreme_logits(both_paths):
    logits = torch.tensor([[0, -np.inf, 0], [0, -500, 0], [0, 1, np.nan]])
    loss = softmax_loss(logits, torch.tensor([0, 1, 0]), ignore_index=-100)
    np.testing.assert_allclose(loss[:2], [np.log(2), 64 + np.log(2)], rtol=1e-6)
    assert loss[2].isnan()


@pytest.mark.parametrize(("labels", "message"), [([0, 3], "label 3"), ([0], "1 labels for 2")])
def test_bad_labels_are_refused(both_paths, labels, message):
    with pytest.raises(EnforceNotMet, match=message):
        softmax_loss(torch.zeros(2, 3), torch.tensor(labels), ignore_index=-100)


@pytest.mark.parametrize(
    ("shape", "label_shape", "axis"),
    [
        ((2, 3, 5), (2, 3, 1), -1),
        ((2, 3, 5), (2, 3), 2),
        ((2, 5), (2, 1, 1), -1),
        ((2, 5, 5), (2, 1, 5), 1),
        ((5,), (1,), -1),
    ],
)
def test_the_classes_may_be_on_any_axis(shape, label_shape, axis):
    draw = Draw(0)
    labels = draw.ids(np.prod(label_shape), 5).view(label_shape)
    assert_matches_reference(
        draw, lambda x: [softmax_loss(x, labels, axis=axis)], draw.tensor(*shape)
    )
