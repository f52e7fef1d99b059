"""The collective layers, between two real processes on loopback."""

import numpy as np
import pytest

import paddle.fluid as fluid
from cluster.test_jobs import run_together
from paddle._src.distributed.processes import free_ports
from refluid.errors import ClusterError
from refluid.ops.state import collectives

SCRIPT = """
import sys
import numpy as np
import paddle.fluid as fluid
from paddle.fluid.incubate.fleet.base.role_maker import PaddleCloudRoleMaker
from paddle.fluid.incubate.fleet.collective import fleet
from paddle.fluid.layers import collective as c

fleet.init(PaddleCloudRoleMaker(is_collective=True))
rank = fleet.worker_index()
values = np.float32([[1, 4], [3, 2]][rank])

x = fluid.data("x", [2])
fetches = [c._c_allreduce(x, reduce_type=kind) for kind in ("sum", "prod", "max", "min")]
fetches += c._c_allgather(x, 2), c._c_reducescatter(x, 2), c._c_broadcast(x * 1, 1)
found = fluid.Executor(fluid.CPUPlace()).run(feed={"x": values}, fetch_list=fetches)
assert [each.tolist() for each in found] == [
    [4, 6], [3, 8], [3, 4], [1, 2], [1, 4, 3, 2], [[4], [6]][rank], [3, 2]
], found

with fluid.dygraph.guard():
    fluid.dygraph.prepare_context()
    x = fluid.dygraph.to_variable(values)
    x.stop_gradient = False
    weights = fluid.dygraph.to_variable(np.float32([1, 2, 3, 4]) * 10**rank)
    (c._c_allgather(x, 2) * weights).backward()
    assert x.gradient().tolist() == [[11, 22], [33, 44]][rank]
"""


def test_two_workers_exchange_tensors_and_their_gradients():
    endpoints = [f"127.0.0.1:{port}" for port in free_ports(2)]
    shared = {"PADDLE_TRAINERS_NUM": "2", "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints)}
    environments = [
        shared | {"PADDLE_TRAINER_ID": str(rank), "PADDLE_CURRENT_ENDPOINT": endpoint}
        for rank, endpoint in enumerate(endpoints)
    ]
    statuses, outputs = run_together(["-c", SCRIPT], *environments)
    assert statuses == [0, 0], outputs


def test_a_process_outside_a_job_is_told_so(monkeypatch):
    monkeypatch.setattr(collectives, "_find_worker", None)
    total = fluid.layers.collective._c_allreduce(fluid.data("x", [1]))
    with pytest.raises(ClusterError, match="in no job"):
        fluid.Executor(fluid.CPUPlace()).run(feed={"x": np.float32([1])}, fetch_list=[total])
