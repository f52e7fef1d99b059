"""The variables that the launchers give each process. Expected values follow 1.8.5's launchers."""

import sys

import pytest

from cluster.test_jobs import run_together
from paddle._src.distributed import launch, launch_ps

MACHINES = "127.0.0.1", "127.0.0.2"
CLOUD = {"PADDLE_TRAINERS": ",".join(MACHINES), "PADDLE_TRAINERS_NUM": "2", "POD_IP": MACHINES[1]}
CLOUD |= {"PADDLE_TRAINER_ID": "1", "TRAINER_PORTS_NUM": "3"}


@pytest.fixture
def roles(monkeypatch):
    def of(module, options, **variables):
        monkeypatch.setattr(module, "run_job", lambda _options, roles, _workers: roles)
        monkeypatch.setattr(sys, "argv", ["launch", *options.split(), "train.py"])
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return module.launch()

    return of


def endpoints(*ports):
    return [f"{machine}:{port}" for machine in MACHINES for port in ports]


@pytest.mark.parametrize(
    ("variables", "ports"),
    [
        ({}, (6170, 6171)),
        ({"PADDLE_PORT": "7000"}, (7000, 7001)),
        ({"PADDLE_PORT": "7000", "TRAINER_PORTS_NUM": "1"}, (6170, 6171)),
        ({"DISTRIBUTED_TRAINER_ENDPOINTS": ",".join(endpoints(7001, 7005, 7009))}, (7001, 7005)),
    ],
)
def test_paddlecloud_gives_the_ports(roles, variables, ports):
    last = roles(launch, "--use_paddlecloud --selected_gpus 0,1", **CLOUD | variables)[
        "workerlog.1"
    ]
    assert last["PADDLE_TRAINER_ENDPOINTS"].split(",") == endpoints(*ports)
    assert (last["PADDLE_TRAINER_ID"], last["PADDLE_TRAINERS_NUM"]) == ("3", "4")


def test_paddlecloud_with_one_trainer_takes_the_options(roles):
    found = roles(launch, "--use_paddlecloud --selected_gpus 0", PADDLE_TRAINERS_NUM="1")
    assert found["workerlog.0"]["PADDLE_TRAINER_ENDPOINTS"] == "127.0.0.1:6070"


def test_launch_ps_takes_the_originals_options(roles):
    nodes = "--cluster_node_ips 127.0.0.1 --node_ip 127.0.0.1"
    found = roles(launch_ps, f"{nodes} --server_num 1 --endpoints {','.join(endpoints(7000))}")
    assert list(found) == ["serverlog.0", "workerlog.0", "workerlog.1"]
    assert found["workerlog.1"]["PADDLE_PSERVERS_IP_PORT_LIST"].split(",") == endpoints(7000)
    assert found["workerlog.1"]["PADDLE_PORT"] == "7000"


def test_a_server_that_outlasts_the_workers_is_stopped(tmp_path):
    script = tmp_path / "role.py"
    script.write_text(
        "import os, signal\nos.environ['TRAINING_ROLE'] == 'TRAINER' or signal.pause()"
    )
    launcher = "from paddle._src.distributed import launch_ps, processes\n"
    launcher += "processes._SECONDS_TO_STOP = 0.2\nraise SystemExit(launch_ps.launch())"
    statuses, outputs = run_together(["-c", launcher, "--log_dir", tmp_path, script], {})
    assert statuses == [0], outputs


def test_workers_gather_numbers_of_any_type(tmp_path):
    script = tmp_path / "gather.py"
    script.write_text(
        "import numpy as np\n"
        "from paddle.fluid.incubate.fleet.base.role_maker import PaddleCloudRoleMaker\n"
        "role = PaddleCloudRoleMaker(is_collective=True)\n"
        "for kind in (np.uint64, np.uint32, np.uint16, np.int16, np.float16, np.bool_):\n"
        "    assert role.all_gather(kind(role.worker_index())) == [0, 1]\n"
        "    assert role.all_gather(np.full((1, 2), role.worker_index(), kind))[1] == [[1, 1]]\n"
    )
    command = ["-m", "paddle.distributed.launch", "--nproc_per_node=2", script]
    statuses, outputs = run_together(command, {})
    assert statuses == [0], outputs
