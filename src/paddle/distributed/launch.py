"""Start this machine's workers of a collective job. Run it once on each machine.

examples:
  python -m paddle.distributed.launch --nproc_per_node 2 train.py
  python -m paddle.distributed.launch --selected_gpus 0,1,2,3 train.py --epochs 3
"""

import argparse
import os
import sys

from paddle.distributed.environment import worker_variables
from paddle.distributed.processes import add_shared_arguments, count, free_ports, run_job

DEFAULT_PORT = 6070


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
        help="take the machines from PADDLE_TRAINERS, and this one from POD_IP",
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
    import torch

    return torch.cuda.device_count()


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def launch() -> int:
    parser = _parser()
    options = parser.parse_args()
    cloud = os.environ if options.use_paddlecloud else {}
    machines = _items(cloud.get("PADDLE_TRAINERS", options.cluster_node_ips))
    own = cloud.get("POD_IP", options.node_ip)
    if own not in machines:
        parser.error(f"--node_ip {own} is not one of the machines, {','.join(machines)}")
    gpus = _gpus(options, parser)
    if options.started_port or len(machines) > 1:
        ports = [(options.started_port or DEFAULT_PORT) + index for index in range(len(gpus))]
    else:
        ports = free_ports(len(gpus))
    endpoints = [f"{machine}:{port}" for machine in machines for port in ports]
    first_rank = machines.index(own) * len(gpus)
    roles = {
        f"workerlog.{index}": worker_variables(first_rank + index, endpoints, gpu)
        for index, gpu in enumerate(gpus)
    }
    return run_job(options, roles, len(gpus))


if __name__ == "__main__":
    sys.exit(launch())
