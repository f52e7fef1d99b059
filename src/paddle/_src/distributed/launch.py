"""Start this machine's workers of a collective job. Run it once on each machine.

examples:
  python -m paddle.distributed.launch --nproc_per_node 2 train.py
  python -m paddle.distributed.launch --selected_gpus 0,1,2,3 train.py --epochs 3
"""

import argparse
import os

from paddle._src.distributed.environment import worker_variables
from paddle._src.distributed.processes import add_shared_arguments, count, free_ports, run_job

DEFAULT_PORT = 6070
DEFAULT_CLOUD_PORT = 6170


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m paddle.distributed.launch",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--cluster_node_ips", default="127.0.0.1", help="all machines, with commas")
    parser.add_argument("--node_ip", default="127.0.0.1", help="which of them this one is")
    parser.add_argument(
        "--started_port",
        type=int,
        help=f"the first worker's port: by default a free one, or {DEFAULT_PORT} among machines",
    )
    parser.add_argument(
        "--use_paddlecloud",
        action="store_true",
        help="take the machines and their ports from PaddleCloud's environment variables",
    )
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--selected_gpus", help="a worker for each of these GPUs: by default all")
    size.add_argument("--nproc_per_node", type=count, help="this many workers, as on CPUs")
    add_shared_arguments(parser, log_dir=None)
    return parser


def _gpus(options: argparse.Namespace, parser: argparse.ArgumentParser) -> list[str]:
    """Each worker's GPU, as its process numbers them."""
    if not options.selected_gpus:
        return list(map(str, range(options.nproc_per_node or _gpu_count() or 1)))
    selected = _items(options.selected_gpus)
    visible = _items(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    if visible and not set(selected) <= set(visible):
        parser.error(f"--selected_gpus must be among CUDA_VISIBLE_DEVICES, {','.join(visible)}")
    return [str(visible.index(gpu)) for gpu in selected] if visible else selected


def _gpu_count() -> int:
    from refluid.runtime.places import get_cuda_device_count

    return get_cuda_device_count()


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _from_options(options: argparse.Namespace, workers: int) -> tuple[list[str], int]:
    """The endpoints of all workers, and this machine's number."""
    machines = _items(options.cluster_node_ips)
    if options.node_ip not in machines:
        raise ValueError(f"--node_ip {options.node_ip} is not one of {','.join(machines)}")
    if options.started_port or options.use_paddlecloud or len(machines) > 1:
        endpoints = _consecutive(machines, options.started_port or DEFAULT_PORT, workers)
    else:
        endpoints = [f"{options.node_ip}:{port}" for port in free_ports(workers)]
    return endpoints, machines.index(options.node_ip)


def _from_cloud(options: argparse.Namespace, workers: int) -> tuple[list[str], int]:
    """The same from PaddleCloud's variables, which grant each machine some ports."""
    given = os.environ
    for name in ("PADDLE_TRAINERS", "PADDLE_TRAINER_ID", "TRAINER_PORTS_NUM"):
        if name not in given:
            raise ValueError(f"--use_paddlecloud needs the environment variable {name}")
    machines, granted = _items(given["PADDLE_TRAINERS"]), int(given["TRAINER_PORTS_NUM"])
    machine = int(given["PADDLE_TRAINER_ID"])
    if not 0 <= machine < len(machines):
        raise ValueError(f"PADDLE_TRAINER_ID is {machine}, but there are {len(machines)} machines")
    if listed := _items(given.get("DISTRIBUTED_TRAINER_ENDPOINTS", "")):
        if len(listed) != len(machines) * granted or granted < workers:
            raise ValueError(
                "DISTRIBUTED_TRAINER_ENDPOINTS must list TRAINER_PORTS_NUM endpoints "
                f"for each machine, and at least {workers}"
            )
        return [each for index, each in enumerate(listed) if index % granted < workers], machine
    port = options.started_port or DEFAULT_CLOUD_PORT
    if len(machines) > 1 and granted >= workers:
        port = int(given.get("PADDLE_PORT") or port)
    return _consecutive(machines, port, workers), machine


def _consecutive(machines: list[str], port: int, workers: int) -> list[str]:
    return [f"{machine}:{port + index}" for machine in machines for index in range(workers)]


def launch() -> int:
    parser = _parser()
    options = parser.parse_args()
    gpus = _gpus(options, parser)
    on_cloud = options.use_paddlecloud and os.environ.get("PADDLE_TRAINERS_NUM", "1") != "1"
    try:
        endpoints, machine = (_from_cloud if on_cloud else _from_options)(options, len(gpus))
    except ValueError as error:
        parser.error(str(error))
    first_rank = machine * len(gpus)
    roles = {
        f"workerlog.{index}": worker_variables(first_rank + index, endpoints, gpu)
        for index, gpu in enumerate(gpus)
    }
    return run_job(options, roles, len(gpus))
