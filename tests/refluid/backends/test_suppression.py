import numpy as np
import pytest
import torch

from refluid.core.dispatch import reference_mode
from refluid.ir import Level
from refluid.ops.detection.greedy_nms import nms


def one_at_a_time(boxes, threshold, decay, extra):
    def overlap(a, b):
        sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
        shared = (sides + extra).prod() if sides.min() >= 0 else 0
        return shared / ((a[2:] - a[:2] + extra).prod() + (b[2:] - b[:2] + extra).prod() - shared)

    flags = []
    for box in boxes:
        flags.append(all(overlap(box, k) <= threshold for k in boxes[np.flatnonzero(flags)]))
        threshold *= decay if flags[-1] and threshold > 0.5 else 1
    return flags


@pytest.mark.parametrize("normalized", [True, False])
@pytest.mark.parametrize(("threshold", "decay"), [(0.0, 1.0), (0.3, 1.0), (0.8, 0.9)])
def test_kernel_and_reference_keep_what_a_simple_loop_keeps(threshold, decay, normalized):
    rng, level = np.random.default_rng(0), Level.from_lengths([0, 1, 45, 0, 19])
    low = rng.uniform(0, 5, (level.total, 2))
    boxes = np.concatenate([low, low + rng.uniform(2, 8, low.shape)], 1).astype("float32")
    groups = np.split(boxes, level.offsets[1:-1])
    expected = [f for each in groups for f in one_at_a_time(each, threshold, decay, 1 - normalized)]
    boxes = torch.from_numpy(boxes)
    attrs = {"level": level, "threshold": threshold, "decay": decay, "normalized": normalized}
    assert nms(boxes, **attrs).tolist() == expected
    with reference_mode():
        assert nms(boxes, **attrs).tolist() == expected


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_point_suppresses_its_copy(dtype):
    boxes = torch.tensor([[1, 1, 1, 1], [5, 5, 6, 6], [1, 1, 1, 1]], dtype=dtype)
    assert nms(boxes, level=Level([0, 3]), threshold=0.5).tolist() == [True, True, False]
