"""Real processes on loopback, compared with one process that gets their joined batches."""

import numpy as np
import pytest

from cluster.test_jobs import assert_both_learnt, run_together
from dygraph import parallel_script
from paddle._src.distributed.processes import free_ports
from paddle.fluid import dygraph
from refluid.errors import ClusterError


@pytest.mark.parametrize(
    "launcher",
    [
        "paddle.distributed.launch --nproc_per_node 2",
        "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}",
    ],
    ids=["launch", "torchrun"],
)
def test_two_workers_end_with_the_weights_of_one_process(launcher, tmp_path):
    options = launcher.format(port=free_ports(1)[0]).split()
    (status,), (output,) = run_together(["-m", *options, parallel_script.__file__, tmp_path], {})
    assert status == 0, output
    _, expected = parallel_script.train(size=8)
    assert expected.keys() == {"late", "table.weight", "hidden.weight", "hidden.bias"}
    assert not np.allclose(expected["hidden.bias"], 1)
    assert_both_learnt(tmp_path, "weights", expected)


def test_a_strategy_for_several_needs_prepare_context_to_sum_gradients(eager):
    strategy = dygraph.parallel.ParallelStrategy()
    strategy.nranks = 4
    net = dygraph.DataParallel(dygraph.Linear(1, 1), strategy)
    assert float(net.scale_loss(dygraph.to_variable(np.float32([2])))) == 0.5
    with pytest.raises(ClusterError, match="prepare_context"):
        net.apply_collective_grads()
