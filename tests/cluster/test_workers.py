"""How workers agree and fail, with a thread for each, and what is refused before they meet."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import paddle.fluid as fluid
from cluster.job_script import batch, dense
from paddle._src.distributed.processes import free_ports
from paddle.fluid.incubate.fleet.base import role_maker
from paddle.fluid.incubate.fleet.collective import Collective, DistributedStrategy
from refluid.compiler import CPU
from refluid.core.sparse import SparseRows
from refluid.errors import ClusterError, EnforceNotMet
from refluid.runtime.distributed import Job, Worker, gradients
from refluid.runtime.distributed.job import TIMEOUT_VARIABLE


@pytest.fixture
def endpoint():
    return f"127.0.0.1:{free_ports(1)[0]}"


def steps(workers, *given):
    """The futures of one step of each worker, with its gradients."""
    with ThreadPoolExecutor(len(workers)) as pool:
        pairs = zip(workers, given)
        return [pool.submit(w.all_reduce, each, frozenset(), CPU, True) for w, each in pairs]


def workers_at(endpoint, count):
    return [Worker(Job(endpoint, rank, count)) for rank in range(count)]


def test_three_workers_average_several_buckets_and_keep_rows_sparse(endpoint, monkeypatch):
    monkeypatch.setattr(gradients, "BUCKET_BYTES", 16)
    given = [
        {
            "large": torch.full((2, 3), 3.0 * rank),
            "wide": torch.tensor([6.0 * rank], dtype=torch.float64),
            "small": torch.tensor([9.0 * rank]),
            "table": SparseRows(torch.arange(rank), torch.full((rank, 1), 3.0), 1000),
        }
        for rank in range(3)
    ]
    for step in steps(workers_at(endpoint, 3), *given):
        mean = step.result()
        assert mean["large"].tolist() == [[3] * 3] * 2
        assert (mean["wide"].item(), mean["small"].item()) == (6, 9)
        assert mean["table"].ids.tolist() == [0, 0, 1]
        assert mean["table"].values.tolist() == [[1]] * 3


def test_workers_with_different_models_all_fail(endpoint):
    for step in steps(workers_at(endpoint, 2), {"w": torch.ones(2)}, {"w": torch.ones(3)}):
        with pytest.raises(ClusterError, match="different programs"):
            step.result()


def test_a_worker_that_stops_answering_is_given_up_on(endpoint, monkeypatch):
    monkeypatch.setenv(TIMEOUT_VARIABLE, "5")
    workers, given = workers_at(endpoint, 2), {"w": torch.ones(1)}
    assert [step.result()["w"].item() for step in steps(workers, given, given)] == [1, 1]
    with pytest.raises(ClusterError, match=f"no answer for 5 s .{TIMEOUT_VARIABLE}"):
        steps(workers, given)[0].result()


def test_a_worker_that_never_comes_is_given_up_on(endpoint, monkeypatch):
    monkeypatch.setenv(TIMEOUT_VARIABLE, "0.2")
    with pytest.raises(ClusterError, match="worker 0 lost the job"):
        Worker(Job(endpoint, 0, 2)).wait()


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        endpoint = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(ClusterError, match=f"cannot listen on {endpoint}"):
            Worker(Job(endpoint, 0, 2)).wait()


def minimized():
    loss, optimizer = dense()
    optimizer.minimize(loss)
    return loss


def test_asynchronous_training_warns_that_it_is_synchronous(endpoint):
    minimized()
    with pytest.warns(UserWarning, match="runs synchronously"):
        fluid.DistributeTranspiler().transpile(0, pservers=endpoint, trainers=2, sync_mode=False)


def test_a_sharded_table_is_refused():
    ids = fluid.data("ids", [None, 1], "int64")
    with pytest.raises(NotImplementedError, match="is_distributed"):
        fluid.layers.embedding(ids, [9, 2], is_distributed=True)


@pytest.mark.parametrize("option", ["use_amp", "use_dist_fc", "use_local_sgd"])
def test_strategies_that_would_change_results_are_refused(option):
    strategy = DistributedStrategy()
    setattr(strategy, option, True)
    with pytest.raises(NotImplementedError, match=option):
        Collective().distributed_optimizer(fluid.optimizer.SGD(0.1), strategy)


def test_several_trainers_need_a_transpiled_program():
    loss = minimized()
    with pytest.raises(EnforceNotMet, match="num_trainers is 2"):
        fluid.ParallelExecutor(False, loss.name, num_trainers=2).run([], batch(dense, 0, [0]))


def test_a_missing_role_names_the_variable_and_the_launcher(monkeypatch):
    monkeypatch.delenv("PADDLE_PSERVERS_IP_PORT_LIST", raising=False)
    with pytest.raises(EnforceNotMet, match=r"PADDLE_PSERVERS_IP_PORT_LIST .*launch"):
        role_maker.PaddleCloudRoleMaker().generate_role()
