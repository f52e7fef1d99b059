"""Real processes on loopback, compared with one process that gets their joined batches."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import numpy as np
import pytest

from cluster import job_script
from cluster.job_script import STEPS, alone, dense, sparse
from paddle._src.distributed.processes import free_ports

# Only a hang takes this long, even on a busy machine.
PATIENCE = 600
BOTH = [(0, 1)] * STEPS


def run_together(command, *environments):
    """The exit status and the output of a process for each environment."""
    with ExitStack() as stack:
        processes = []
        for variables in environments:
            process = subprocess.Popen(
                [sys.executable, *map(str, command)],
                env={**os.environ, "OMP_NUM_THREADS": "1", **variables},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(end_with_children, process)
        outputs = [process.communicate(timeout=PATIENCE)[0] for process in processes]
        return [process.returncode for process in processes], outputs


def end_with_children(process):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def launch(module, options, scenario, folder):
    command = ["-m", f"paddle.distributed.{module}", *options, job_script.__file__]
    (status,), (output,) = run_together([*command, scenario, folder], {})
    assert status == 0, output
    return output


def assert_both_learnt(folder, name, expected):
    first, second = (dict(np.load(folder / f"{name}.{rank}.npz")) for rank in (0, 1))
    assert first.keys() == expected.keys()
    for variable, values in expected.items():
        np.testing.assert_array_equal(first[variable], second[variable], err_msg=variable)
        np.testing.assert_allclose(first[variable], values, rtol=1e-4, atol=1e-5, err_msg=variable)


@pytest.fixture(scope="module")
def collective(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collective")
    launch("launch", ["--nproc_per_node=2"], "collective", folder)
    return folder


@pytest.mark.parametrize("model", [dense, sparse])
def test_two_workers_match_one_process(collective, model):
    assert_both_learnt(collective, model.__name__, alone(model, BOTH))


def test_a_worker_that_runs_out_of_data_catches_up(collective):
    assert_both_learnt(collective, "uneven", alone(dense, [(0, 1), *[(1,)] * (STEPS - 1)]))


def test_a_global_shuffle_deals_out_whole_samples(collective):
    results = [np.load(collective / f"shuffled.{rank}.npz") for rank in (0, 1)]
    shares = [each["ids"].reshape(-1, 2) for each in results]
    assert [(len(share), each["total"]) for share, each in zip(shares, results)] == [(20, 40)] * 2
    assert sorted(np.concatenate(shares).tolist()) == [[n, n] for n in range(1, 41)]


def test_a_transpiled_script_runs_as_trainers_and_a_server(tmp_path):
    endpoint = f"127.0.0.1:{free_ports(1)[0]}"
    roles = [{"ID": "0"}, {"ID": "1"}, {"ENDPOINT": endpoint}]
    environments = ({"PSERVERS": endpoint, **role} for role in roles)
    statuses, outputs = run_together([job_script.__file__, "transpiled", tmp_path], *environments)
    assert statuses == [0, 0, 0], outputs
    assert_both_learnt(tmp_path, "transpiled", alone(sparse, BOTH))


def test_a_fleet_with_two_servers(tmp_path):
    launch("launch_ps", ["--log_dir", tmp_path / "logs"], "with_servers", tmp_path)
    assert_both_learnt(tmp_path, "with_servers", alone(dense, BOTH))


def test_a_killed_worker_ends_the_job_which_is_then_resumed(tmp_path):
    """The processes have torchrun's variables, and no launcher to end the survivor."""

    def attempt():
        port = str(free_ports(1)[0])
        shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        environments = (shared | {"RANK": rank} for rank in "01")
        return run_together([job_script.__file__, "resumable", tmp_path], *environments)

    statuses, outputs = attempt()
    assert statuses == [1, -signal.SIGKILL], outputs
    assert "worker 0 lost the job" in outputs[0]
    statuses, outputs = attempt()
    assert statuses == [0, 0], outputs
    assert all("starts at step 2" in output for output in outputs)
    assert_both_learnt(tmp_path, "resumed", alone(sparse, BOTH))


def test_the_launcher_restarts_a_failed_job(tmp_path):
    output = launch("launch", ["--nproc_per_node=2", "--max_restarts=1"], "resumable", tmp_path)
    assert "worker 1 starts at step 2" in output.partition("restart 1 of 1")[2]
    assert_both_learnt(tmp_path, "resumed", alone(sparse, BOTH))
