from itertools import combinations

import numpy as np
import pytest

from refluid.backends.cpu.jit.memory_plan import plan_memory

MB = 2**18


@pytest.mark.parametrize("seed", range(10))
def test_blocks_that_live_together_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    sizes = (64 << rng.integers(0, 15, 200)) * rng.integers(1, 4, 200)
    blocks = [(int(size), (i // 2, i // 2 + rng.integers(1, 20))) for i, size in enumerate(sizes)]
    offsets, arena = plan_memory(blocks)
    assert arena == max(offsets + sizes) < sizes.sum()
    for (at, (size, life)), (later, (more, (first, _))) in combinations(zip(offsets, blocks), 2):
        assert life[1] <= first or at + size <= later or later + more <= at


def test_large_places_are_joined_and_cut():
    small, large = [(MB, (0, 1))] * 4, [(4 * MB, (1, 2))]
    assert plan_memory([*small, *large, *[(2 * MB, (2, 3))] * 2])[1] == 4 * MB
