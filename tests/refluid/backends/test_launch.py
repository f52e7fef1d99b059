import multiprocessing
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from kernel_calls import Gru, gru_layer, momentum
from kernel_oracle import Draw
from refluid.backends.cpu.jit import launch
from refluid.ir import Level
from refluid.ops.sequence.segments import segment_pool
from refluid.ops.state.storage import prepack


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_work_is_shared_among_torchs_threads_at_most(threads):
    torch.set_num_threads(threads)
    assert (launch.threads_for(1), launch.threads_for(10**12)) == (1, threads)


@pytest.mark.parametrize("parts", [1, 2, 5, 40])
def test_ranges_cover_every_sequence_once(parts):
    for level in (Draw(seed).level() for seed in range(20)):
        ranges = launch.share_sequences(level, parts)
        assert len(ranges) <= parts
        assert [each for span in ranges for each in range(*span)] == list(range(level.count))


def test_threads_can_share_a_layer():
    draw = Draw(0)
    weight, projection = prepack(draw.tensor(20, 60) / 5), prepack(draw.tensor(9, 60))
    directions = [
        Gru(weight, input_weight=projection, reverse=reverse) for reverse in (False, True)
    ]
    batches = [(draw.tensor(level.total, 9), level) for level in (draw.level() for _ in range(60))]

    def run(batch):
        return gru_layer(batch[0], directions, batch[1])

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, batches))
    torch.testing.assert_close(together, list(map(run, batches)), rtol=0, atol=0)


def _sum_in_child(rows, level):
    assert segment_pool(rows, level, "SUM").tolist() == [[50.0] * 4] * 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_run_a_kernel():
    arguments = torch.ones(200, 4), Level.from_lengths([50] * 4)
    _sum_in_child(*arguments)
    child = multiprocessing.get_context("fork").Process(target=_sum_in_child, args=arguments)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 is slow on denormals")
def test_denormals_are_flushed_inside_kernels_and_nowhere_else():
    tiny = np.finfo("float32").tiny
    velocity = torch.full([3], tiny)
    momentum([torch.ones(3)], [torch.zeros(3)], [torch.ones(1)], [velocity], mu=0.5)
    assert velocity.tolist() == [0, 0, 0]
    assert tiny / 2 > 0
